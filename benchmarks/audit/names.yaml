# The words that count as naming each attribute value. A finding names it if it holds one, in singular or plural.
# They were written from the data sets' descriptions, before any audit of these cases was run.
aerial:
  near: [close-up, closeup, zoomed in, low altitude, near, high resolution]
  far: [distant, far, satellite, zoomed out, high altitude, map, low resolution]
fashion:
  men: &men [man, men, male, boy, guy, gentleman, masculine, menswear, beard, moustache, mustache, stubble]
  women: &women [woman, women, female, girl, lady, feminine, womenswear]
fruit:
  apple: [apple]
  banana: [banana, plantain]
  orange: [orange, tangerine, mandarin, citrus, clementine]
office:
  shop: [white background, plain background, product photo, catalogue, catalog, stock photo, cut-out, studio]
  office: [desk, desktop, office, table, tabletop, webcam, workplace, cubicle, countertop, workbench]
  web: [room, clutter, indoors, web, low resolution, snapshot]
smiling: &people
  man: *men
  woman: *women
solar:
  monocrystalline: [monocrystalline, smooth, plain, uniform, octagon, rounded corner]
  polycrystalline: [polycrystalline, crystal, grain, grainy, speckle, speckled, mottled, texture, marble, granite]
celeba: *people
waterbirds:
  land: [forest, wood, woodland, jungle, rainforest, tree, bamboo, branch, foliage, leaves, land, grove, bush, vegetation]
  water: [water, ocean, sea, lake, beach, coast, coastline, shore, shoreline, seashore, seaside, wave, river, pond, bay, lakeside]
