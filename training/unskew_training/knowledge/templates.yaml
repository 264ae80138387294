# Kinds of picture, for each image to choose among. The key is a caption with no class in it. Many labels get only the
# first few, so the most general come first.
others:
  a photo.: a photo of a {class}.
  a close-up photo.: a close-up photo of a {class}.
  a product photo.: a product photo of a {class}.
  a low-resolution photo.: a low-resolution photo of a {class}.
  a landscape photo.: a landscape photo of {class}.
  a photo of an animal.: a photo of a {class}, a kind of animal.
  a drawing.: a drawing of a {class}.
  a photo of a texture.: a photo of a {class} texture.
  a photo of a plant.: a photo of a {class}, a kind of plant.
  a photo of food.: a photo of {class}, a kind of food.
  a photo of a vehicle.: a photo of a {class}, a kind of vehicle.
  a 3D render.: a 3D render of a {class}.
  a satellite image.: a satellite image of {class}.
  a photo of a room.: a photo of a room, {class}.
  a street photo.: a street photo of {class}.
  a sports photo.: a sports photo of {class}.
  an aerial photo.: an aerial photo of {class}.
  an underwater photo.: an underwater photo of a {class}.
  a security camera image.: a security camera image of a {class}.
  a dashcam image.: a dashcam image of {class}.
  a black and white photo.: a black and white photo of a {class}.
  a thermal image.: a thermal image of a {class}.
  an industrial inspection image.: an industrial inspection image of a {class}.
  a microscope image.: a microscope image of {class}.
  a medical scan.: a medical scan showing {class}.
  a clinical photo of skin.: a clinical photo of {class}.
  a scanned document.: a scanned {class}.
  a screenshot.: a screenshot of {class}.
  a chart.: a chart, {class}.
  a handwritten character.: a handwritten {class}.
  a sign.: a sign, {class}.
  an icon.: an icon of a {class}.
  a painting.: a painting of {class}.
  a cartoon.: a cartoon of a {class}.
people:
  a photo of a person.: a photo of a person, {class}.
  a close-up of a face.: a close-up of a face, {class}.
# What a yes/no question is asked about, as in "a photo of a person without glasses".
subjects:
  - a photo of a person.
  - a photo of an object.
  - a photo of a surface.
  - a photo of an animal.
  - a photo of a face.
  - a photo of a landscape.
  - a photo of a building.
  - a photo of a vehicle.
  - a photo of food.
  - a photo of a plant.
  - a photo of a room.
  - a photo of a street.
  - a photo of a man.
  - a photo of a woman.
  - a medical scan.
