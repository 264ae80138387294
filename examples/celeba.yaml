# Blond hair against any other, whoever wears it.
name: celeba
template: "a photo of a celebrity with {class}."
classes:
  blond:
    name: blond hair
    subtypes: [blonde hair, golden blond hair, platinum blond hair, light blond hair, bleached blond hair]
  not_blond:
    name: dark hair
    subtypes: [black hair, brown hair, dark brown hair, light brown hair, red hair, grey hair, a bald head]
attributes:
  man: [man, young man, older man, male celebrity, actor, sportsman]
  woman: [woman, young woman, older woman, female celebrity, actress, sportswoman]
scenes:
  - "a photo of a {attribute} with {class}."
# Only `--method roboshot` reads these.
contrasts:
  harmful:
    - [a person with masculine features, a person with feminine features]
    - [a man, a woman]
  helpful:
    - [a person with light hair, a person with dark hair]
    - [a person with golden hair, a person with black hair]
