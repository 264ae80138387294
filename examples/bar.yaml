# Six actions, wherever they are done (Biased Action Recognition).
name: bar
template: "a photo of a person {class}."
classes:
  climbing:
    subtypes: [rock climbing, ice climbing, bouldering, climbing a wall]
  diving:
    subtypes: [scuba diving, diving head first, springboard diving, cliff diving]
  fishing:
    subtypes: [fly fishing, ice fishing, casting a fishing rod, holding a caught fish]
  pole vaulting:
    subtypes: [doing the pole vault, vaulting over a bar, running with a vaulting pole]
  racing:
    subtypes: [racing a car, racing a motorcycle, driving in a rally, racing a kart]
  throwing:
    subtypes: [throwing a ball, pitching a baseball, throwing a javelin, throwing a frisbee]
attributes:
  nature: [on rocks, in the snow, in a desert, in a forest]
  water: [under water, on a lake, at the beach]
  built: [indoors, in a stadium, on a track, in a street]
scenes:
  - "a photo of a person {class} {attribute}."
