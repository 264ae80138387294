# Made by scripts/make_vocabulary.py from WordNet 3.0, with word frequencies from wordfreq (Robyn Speer).
# This software and database is being provided to you, the LICENSEE, by
# Princeton University under the following license. By obtaining, using
# and/or copying this software and database, you agree that you have
# read, understood, and will comply with these terms and conditions.:
#
# Permission to use, copy, modify and distribute this software and
# database and its documentation for any purpose and without fee or
# royalty is hereby granted, provided that you agree to comply with
# the following copyright notice and statements, including the disclaimer,
# and that the same appear on ALL copies of the software, database and
# documentation, including modifications that you make for internal
# use or for distribution.
#
# WordNet 3.0 Copyright 2006 by Princeton University. All rights reserved.
#
# THIS SOFTWARE AND DATABASE IS PROVIDED "AS IS" AND PRINCETON
# UNIVERSITY MAKES NO REPRESENTATIONS OR WARRANTIES, EXPRESS OR
# IMPLIED. BY WAY OF EXAMPLE, BUT NOT LIMITATION, PRINCETON
# UNIVERSITY MAKES NO REPRESENTATIONS OR WARRANTIES OF MERCHANT-
# ABILITY OR FITNESS FOR ANY PARTICULAR PURPOSE OR THAT THE USE
# OF THE LICENSED SOFTWARE, DATABASE OR DOCUMENTATION WILL NOT
# INFRINGE ANY THIRD PARTY PATENTS, COPYRIGHTS, TRADEMARKS OR
# OTHER RIGHTS.
#
# The name of Princeton University or Princeton may not be used in
# advertising or publicity pertaining to distribution of the software
# and/or database. Title to copyright in this software, database and
# any associated documentation shall at all times remain with
# Princeton University and LICENSEE agrees to preserve same.
animals: [abalone, adder, albatross, algae, alligator, alpaca, amoeba, anaconda, anchovy, anemone, ant, antelope,
  antler, ape, armadillo, baboon, bacillus, bacteria, bacterium, badger, barnacle, barracuda, bat, beagle, beak, bee,
  beef, beetle, bighorn, bird, bison, blackbird, bloodhound, bluebird, boa, boar, bobcat, bovine, bronco, buffalo, bug,
  bull, bulldog, bullock, bumblebee, bunting, butterfly, buzzard, calf, camel, canary, canine, carapace, carcass,
  caribou, carnivore, carp, carrion, cat, caterpillar, catfish, cattle, centipede, chameleon, charger, cheetah,
  chestnut, chimp, chimpanzee, chinchilla, chipmunk, chlorophyll, chrysalis, clam, claw, cobra, cockatoo, cockroach,
  cocoon, cod, collie, colt, conch, condor, coot, coral, cougar, cow, cows, coyote, crab, crane, crawfish, crayfish,
  cricket, critter, crocodile, crow, crustacean, cub, cuckoo, cuttlefish, dachshund, dalmatian, deer, dingo, dinosaur,
  dodo, doe, dog, doggie, doggy, dolphin, donkey, dove, dragonfly, drone, duck, duckling, eagle, eel, egg, elephant,
  elk, embryo, emu, equine, ewe, falcon, fang, fawn, feather, feeder, feline, ferret, fetus, filly, finch, firefly,
  fish, flamingo, flea, flipper, flounder, fly, foal, foetus, fowl, fox, frog, gazelle, gecko, gelding, germ, gibbon,
  giraffe, gnu, goat, goldfish, goose, gopher, gorilla, gosling, grasshopper, grey, greyhound, grizzly, groundhog,
  grouper, grouse, grub, gull, haddock, halibut, hammerhead, hamster, hare, hawk, hedgehog, heifer, hen, heron, herring,
  hippo, hippopotamus, hog, honeybee, hoof, hornet, horse, horseback, hound, hummingbird, humpback, hyena, ibis, iguana,
  impala, insect, invertebrate, jackal, jaguar, jellyfish, kangaroo, kelp, kingfisher, kite, kitten, kitty, kiwi, koala,
  ladybird, ladybug, lamb, lark, larva, leech, lemur, leopard, lion, lioness, livestock, lizard, llama, lobster, locust,
  longhorn, louse, lynx, mackerel, maggot, magpie, mallard, mammal, mammalian, mammoth, manatee, mane, mantis, mare,
  marlin, marten, mastiff, mastodon, merino, microbe, midge, mink, minnow, mite, mockingbird, mole, mongoose, mongrel,
  monkey, moose, moray, mosquito, moth, mouse, mule, mullet, mussel, mustang, mutt, nautilus, nematode, newt, nighthawk,
  nightingale, nutcracker, octopus, orangutan, osprey, ostrich, otter, owl, oxen, oyster, panda, panther, parrot,
  partridge, pathogen, paw, peacock, pelican, pelt, penguin, perch, pet, pheasant, pig, pigeon, piggy, piglet, piranha,
  plankton, platypus, plover, plumage, plume, pony, pooch, poodle, porcupine, porpoise, possum, poster, poultry, prawn,
  puffin, pug, puma, pup, pupa, puppy, purebred, python, quail, quarry, quill, rabbit, raccoon, racehorse, ram, rat,
  rattle, rattlesnake, raven, reindeer, reptile, reptilian, retriever, rhino, rhinoceros, roach, roadkill, robin,
  rodent, roebuck, rooster, salamander, salmon, salmonella, sardine, scarab, scorpion, seaweed, serpent, setter, shark,
  sheep, shellfish, shrew, shrimp, simian, siphon, skate, skunk, sloth, snail, snake, snapper, snout, snowflake,
  songbird, spaniel, sparrow, spider, spine, squid, squirrel, stag, stallion, staph, staphylococcus, starfish, starling,
  steed, stinger, stingray, stork, strep, streptococcus, sturgeon, swan, swine, swordfish, tabby, tadpole, tail, talon,
  tapeworm, tarantula, teal, tentacle, termite, tern, terrier, thoroughbred, thrasher, thrush, tick, tiger, toad,
  tomcat, tortoise, trout, tuft, tuna, turkey, turtle, tusk, tyrannosaurus, vein, vertebrate, viper, virus, vole,
  vulture, wallaby, walleye, walrus, warbler, wasp, waterfowl, weasel, weevil, whale, whisker, wildebeest, wishbone,
  wolf, wombat, woodcock, woodpecker, worm, wren, yak, yearling, yolk, zebra]
food: [alcohol, ale, almond, apple, asparagus, avocado, bacon, banana, barbecue, barley, basil, bean, beer, berry,
  beverage, biscuit, blackberry, blueberry, bologna, booze, bourbon, brandy, bread, breakfast, broccoli, broth, brownie,
  bun, burger, burrito, butter, cabbage, candy, caramel, cauliflower, celery, cereal, champagne, cheddar, cheese,
  chicken, chile, chili, chilli, chocolate, cider, citrus, cocktail, cocoa, coconut, coffee, cola, cookie, cucumber,
  cuisine, cupcake, dessert, dinner, donut, dough, dressing, eggs, espresso, flour, garlic, ginger, gluten, grape,
  gravy, greens, gum, ham, hamburger, hay, herb, herbal, honey, iceberg, jelly, juice, kale, ketchup, latte, leftovers,
  lemon, lemonade, lettuce, liquor, loaf, lunch, luncheon, malt, mango, margarita, marrow, martini, mayo, mayonnaise,
  mead, meal, meat, melon, milk, mint, muffin, mustard, noodle, oatmeal, orange, pancake, parsley, pasta, pastry, patty,
  pea, peach, pear, pepper, pickle, pie, pineapple, pizza, popcorn, pork, potato, potion, pudding, pumpkin, raspberry,
  rice, rosemary, saffron, sage, salad, salsa, sandwich, sauce, sausage, seafood, seasoning, smoothie, snack, soda,
  soup, soy, spaghetti, spinach, squash, steak, strawberry, sugar, supper, sushi, syrup, taco, tea, tequila, toast,
  tofu, tomato, topping, vanilla, vinegar, vintage, waffle, walnut, watermelon, whiskey, whisky, wine, yogurt]
materials: [aluminum, anime, asbestos, asphalt, board, brass, bronze, caffeine, calcium, carbon, cardboard, cement,
  charcoal, chlorine, cholesterol, chrome, clay, coal, concrete, copper, cork, cotton, crystal, debris, dew, dioxide,
  dirt, dust, enzyme, fertilizer, fiber, flint, fluid, freshwater, fuel, fur, garbage, gas, gasoline, glass, glucose,
  granite, gravel, grease, helium, hydrogen, ice, ink, iron, ivory, jade, junk, lava, leather, lime, limestone, lithium,
  log, lumber, magnesium, marble, material, mercury, metal, methane, mineral, mixture, molecule, mud, neon, nickel,
  nicotine, nitrogen, oil, ore, oxide, oxygen, ozone, packing, particle, paste, petrol, petroleum, phosphate, plank,
  plaster, platinum, polymer, potassium, powder, protein, quartz, residue, resin, rubber, rubbish, rubble, salt, sand,
  sandstone, sewage, shale, silicon, silicone, sodium, solvent, spice, spray, stainless, steel, straw, substrate,
  sulfur, tar, tin, titanium, uranium, vapor, venom, vinyl, vitamin, wallpaper, water, wax, wood, zinc]
places: [abbey, airfield, airport, alley, apartment, aquarium, archipelago, architecture, archive, asteroid, auditorium,
  bakery, ballroom, bank, barn, bathroom, bay, bayou, bazaar, beach, bedrock, bedroom, bog, bookstore, booth, boulder,
  boulevard, boutique, brook, bubble, building, bullpen, bungalow, burrow, cab, cabaret, cabin, cafeteria, cage, camp,
  canyon, cape, capitol, casino, castle, cathedral, cave, cavern, cavity, chamber, chapel, church, classroom, cliff,
  closet, cloud, clubhouse, coast, cockpit, comet, condo, conservatory, constellation, consulate, convent, coop, cosmos,
  cottage, courthouse, courtroom, courtyard, cove, crater, creek, crust, cupboard, dairy, deli, delta, depot, diner,
  dorm, driveway, dune, dwelling, earth, electron, embassy, enclosure, estuary, falls, farm, farmhouse, farmland,
  fireball, fireplace, firth, fishery, foam, fort, fossil, fragment, freeway, furnace, galley, garage, garrison,
  gearbox, glacier, globe, gorge, grain, greenhouse, grill, grinding, grocery, ground, gulf, gully, gym, hall, highland,
  highway, hill, hillside, hospice, hospital, hostel, hotel, house, housing, infirmary, inlet, inn, island, isle,
  kitchen, lab, laboratory, lagoon, lake, land, landfall, landfill, ledge, library, lobby, locker, lodging, mall, manor,
  mansion, marketplace, marsh, mart, mesa, meteor, meteorite, monastery, moon, mosque, motorway, mountain, museum,
  nebula, nest, nightclub, nugget, nursery, ocean, office, palace, pantheon, pantry, parkway, parlor, patio, pebble,
  peninsula, penthouse, pharmacy, pike, pit, planet, plateau, plaza, plumbing, pond, pub, pulp, rainbow, ranch, ravine,
  reef, restaurant, restroom, ribbon, ridge, rink, river, riverside, road, roadway, rock, room, salon, saloon, sauna,
  scrap, sea, seaboard, seaside, seating, seats, sediment, sheet, shipyard, shop, shore, shoreline, shrine, sky,
  skyscraper, spa, speedway, splinter, stall, stalls, star, station, stone, store, strait, stream, street, studio, sun,
  supermarket, supernova, surgery, swamp, synagogue, tangle, tavern, temple, terrace, theater, theatre, toilet, track,
  trail, tributary, trough, tundra, turf, universe, valley, villa, vineyard, volcano, warehouse, waterfall, waterway,
  wetland, woodland, workplace, workshop, zoo]
plants: [acacia, acorn, alder, aloe, ash, aspen, azalea, bamboo, bark, beech, birch, blossom, bluegrass, branch, bud,
  bush, cactus, carrot, cedar, cherry, chess, cinnamon, clover, columbine, corn, creeper, crop, cypress, daisy,
  dandelion, ebony, elm, eucalyptus, evergreen, fern, fir, flax, flower, foliage, fruit, fungus, fuzz, grass, hawthorn,
  hazel, heath, heather, hickory, holly, hops, hull, indigo, ivy, jasmine, juniper, kernel, leaf, lilac, lily, linden,
  lotus, magnolia, mahogany, maize, maple, moss, mushroom, myrtle, nut, nutshell, oak, oat, olive, onion, orchid,
  ornamental, papyrus, peanut, pecan, peppermint, petal, pine, pod, pollen, poplar, poppy, primrose, redwood, root,
  rose, rosewood, rye, seed, sesame, shrub, snowball, soybean, spore, spruce, stump, succulent, sugarcane, sunflower,
  sycamore, taro, thistle, tree, tulip, twig, vine, violet, wheat, willow, yeast, yew]
things: [accessory, acrylic, adapter, aircraft, airline, airplane, aisle, album, altar, ambulance, ammo, ammunition,
  amplifier, antenna, apparel, appliance, apron, arbor, arcade, arena, armchair, armor, armory, art, artillery, attic,
  attire, automobile, axe, axle, backdrop, backpack, backstage, backyard, bag, baggage, balcony, bale, ball, balloon,
  ballpark, bandage, banjo, banner, bar, barge, barrel, barrier, basement, basin, basket, bath, bathtub, baton, bead,
  beads, beaver, bed, bedding, bell, belt, bench, bicycle, bike, bikini, billboard, bin, binder, blade, blanket, blazer,
  blender, bling, block, blouse, blower, boardwalk, boat, boiler, bomb, bonnet, boot, botanical, bottle, bouquet, bow,
  bowl, box, bra, bracelet, braces, brake, brakes, brewery, brick, bridge, broom, bucket, buffet, buggy, bulb, bullet,
  bumper, bunk, bunker, burner, bus, button, buzzer, cabinet, cable, cake, calculator, camera, can, canal, candle, cane,
  cannabis, cannon, canoe, canopy, canvas, cap, capsule, car, card, cardigan, cargo, carousel, carpet, carriage,
  carrier, cart, cartridge, carving, casing, casket, cassette, catheter, ceiling, cell, cellar, cello, chain, chainsaw,
  chair, chalk, chariot, chassis, cheesecake, chevron, chimney, china, chip, chopper, cigar, cigarette, circuit, clip,
  cloak, clock, clockwork, cloth, clothes, clothing, coat, coating, coffin, coil, coke, collage, collar, cologne, comb,
  compartment, compass, compressor, computer, conduit, cone, connector, console, container, convertible, conveyor,
  cooker, cooler, cord, cornerstone, corridor, costume, cot, couch, counter, coupe, cracker, crate, crib, crossing,
  crown, crucible, cruiser, cuff, cup, curb, curtain, cushion, cutter, cylinder, dagger, dam, dashboard, deck, decor,
  decoration, denim, desk, desktop, destroyer, detector, device, diagram, dial, diamond, diaper, dice, diesel, disc,
  dish, dishwasher, distillery, ditch, dock, doll, dolly, dome, domino, doodle, door, doorstep, doorway, drawer,
  dresser, drug, drum, dryer, dungeon, dynamite, electrode, elevator, emblem, embroidery, enamel, engine, engraving,
  entrance, envelope, equipment, fabric, facade, factory, fax, fence, fencing, fender, filler, fin, firearm, firewall,
  flag, flaps, flashlight, flask, floor, flooring, floppy, flute, foil, folder, font, footage, footwear, fork, fortress,
  foundry, fountain, frame, freezer, freight, fridge, furniture, gadget, gallery, garden, garment, gate, gateway, gear,
  gearing, gel, gem, generator, gin, glove, gong, gown, graffiti, graphics, grenade, grid, grinder, guitar, gun, gutter,
  hallway, hammer, hamper, handbag, handgun, hangar, hanger, hardcover, hardware, harness, harp, hat, headphone,
  headset, heater, heel, helicopter, helix, helm, helmet, hem, hinge, hive, hole, hood, hoop, hopper, horn, hose, hut,
  icon, infrastructure, instrument, interchange, interface, iris, jacket, jeep, jersey, jet, jewel, jewelry, jug,
  jumper, junction, kayak, kettle, key, keyboard, keystone, kit, knife, knit, knitting, knot, labyrinth, ladder, lamp,
  landing, lane, lantern, laptop, laser, latch, latex, lattice, laundry, laurel, layer, leash, lens, lever, lighter,
  lighthouse, limo, limousine, linen, liner, lingerie, lining, lipstick, locomotive, loft, lorry, lotion, luggage,
  machine, machinery, magnet, magnum, mailbox, makeup, map, marina, marker, mascara, masonry, mast, mat, matrix,
  mattress, maze, medication, membrane, merchandise, metro, microphone, microscope, mill, milling, mine, miniature,
  mirror, missile, mitt, mixer, modem, module, montage, monument, mortar, mosaic, motif, motor, motorcycle, mound,
  mural, muzzle, necklace, needle, netting, nozzle, nylon, oasis, observatory, orchard, ordnance, ornament, orphanage,
  ottoman, oven, overlay, pad, paddle, painting, paisley, palette, pan, panel, panorama, paperback, parachute,
  partition, path, pavement, pavilion, paving, pedestal, peg, pen, pencil, pendant, pendulum, perfume, pew, phone,
  piano, pickup, pier, pill, pillow, pin, pipe, pipeline, piping, pistol, piston, pixel, plaid, plane, plate, platform,
  platter, playhouse, plug, plywood, pocket, podium, poker, pole, pool, porcelain, porch, portal, portrait, pottery,
  printer, prism, product, projectile, projector, propeller, puck, pulpit, puppet, purse, quay, quilt, radar, radiator,
  radio, raft, rag, rail, railing, railroad, rails, railway, ramp, razor, reactor, receiver, recorder, recording, reed,
  reel, refinery, refrigerator, regulator, relic, reservoir, revolver, rib, rifle, rig, rigging, rim, roadside, robe,
  robot, rocker, rocket, roller, roof, roofing, rope, rotor, router, rudder, rug, runway, sack, saddle, sanctuary, sash,
  satellite, satin, saw, scanner, scarf, scenery, scooter, scoreboard, screen, scrubs, sculpture, seal, seam, sedan,
  semiconductor, sensor, server, sewer, shack, shaft, shaker, shelf, shell, shelter, shield, ship, shipment, shirt,
  shoe, shotgun, shovel, shutter, shuttle, sidewalk, siding, silk, simulator, skateboard, sketch, ski, skirt, slab,
  slate, sled, sleeper, sleeve, sling, slit, slot, slug, snapshot, snare, soap, sock, socket, sofa, softball, sonar,
  souvenir, spacecraft, spaceship, spade, spear, spike, spinner, spoon, stadium, stair, staircase, staple, statue,
  steamer, stereo, stick, sticker, stitch, stool, stove, strap, stretcher, string, submarine, subway, suede, suit,
  suitcase, sunscreen, swimsuit, sword, syringe, table, tablet, tank, tanker, tape, tapestry, taxi, teaspoon, telegraph,
  telephone, tent, textile, thermometer, thread, throne, throttle, tile, timber, timer, tire, toaster, tobacco, tomb,
  tool, toothbrush, toothpaste, torch, torpedo, tote, towel, tower, toy, tractor, trailer, tram, transformer,
  transistor, transmitter, trap, tray, treadmill, trench, trident, trolley, trophy, truck, trunk, truss, tub, tube,
  tubing, tunnel, turbine, turret, tweed, typewriter, umbrella, underwear, uniform, university, urn, vaccine, valve,
  van, vase, vat, vault, vehicle, veil, velvet, vent, vessel, viola, violin, wagon, wall, wallet, wand, wardrobe,
  washer, watercolor, waterproof, weapon, weaponry, wearable, web, webcam, wedge, weir, wheel, wheelchair, wick, wicket,
  wig, window, windshield, winery, wing, wire, wireless, wiring, woodwork, wool, wrapping, wreath, wreckage, yacht,
  zeppelin, zipper]
