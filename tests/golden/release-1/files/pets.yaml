# Drafted by scripted, which can be wrong. Review before fitting.
version: 1
name: pets

# The plain zero-shot prompt.
template: a photo of a {class}.

# Subtypes do most of the debiasing: delete wrong ones, and add those that your images show.
# `name` is the wording in prompts, where the id would make a poor one.
classes:
  dog:
    subtypes: [poodle, beagle]
  cat:
    subtypes: [siamese, tabby]

# What must not matter, as kind -> value -> phrases. The first kind defines the groups.
attributes:
  setting:
    park: [in a park]
    kitchen: [in a kitchen]
  lighting:
    night: [at night]
    sunshine: [in sunshine]

# {class} takes each name and subtype, and {attribute} each phrase.
scenes:
- a photo of a {class} {attribute}.
- a snapshot of a {class} sitting {attribute}.
