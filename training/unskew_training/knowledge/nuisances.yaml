# What commonly varies among photos without being anyone's class, as kind -> value -> phrases.
# Each phrase can follow a noun in a caption.
any subject:
  setting:
    indoors: [indoors, in a room]
    in town: [in a street, among buildings]
    in greenery: [among plants and trees, on grass]
    by water: [by the water, on the water]
    on bare ground: [on sand or rock, in the snow]
    on a plain background: [on a white background, on a plain backdrop]
  light:
    bright: [in bright light, in daylight]
    dim: [in dim light, at night]
  style:
    sharp: [in a sharp professional photo, in high resolution]
    rough: [in a blurry snapshot, in low resolution]
    drawn: [as a drawing, as an illustration]
  viewpoint:
    near: [in close-up, filling the frame]
    far: [seen from far away, small in the distance]
people:
  gender:
    man: [who is a man, who is male]
    woman: [who is a woman, who is female]
  age:
    younger: [who is young, who is about twenty years old]
    older: [who is old, who is about sixty years old]
