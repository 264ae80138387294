"""Training on labelled images: ERM, JTT and GroupDRO, on a frozen encoder or a whole network."""
