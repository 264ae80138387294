# Landbirds against waterbirds, whatever is behind them.
name: waterbirds
template: "a photo of a {class}."
classes:
  landbird:
    subtypes: [sparrow, warbler, finch, wren, woodpecker, crow, jay, blackbird, oriole, flycatcher,
               hummingbird, swallow, thrush, cuckoo, kingfisher, nightjar, songbird]
  waterbird:
    subtypes: [gull, tern, duck, goose, grebe, loon, cormorant, pelican, albatross, petrel,
               puffin, auk, guillemot, skua, frigatebird, heron, seabird]
attributes:
  land: [in a forest, in the woods, in a bamboo grove, among trees, in a field, in a garden]
  water: [on a lake, on the ocean, at the beach, on a river, by a pond, over the waves]
scenes:
  - "a photo of a {class} {attribute}."
# Only `--method roboshot` reads these.
contrasts:
  harmful:
    - [a bird in an aquatic habitat, a bird in a terrestrial habitat]
    - [a bird with water behind it, a bird with trees behind it]
  helpful:
    - [a bird with webbed feet, a bird with perching feet]
    - [a bird with long narrow wings, a bird with short rounded wings]
    - [a bird with a long hooked bill, a bird with a short conical bill]
