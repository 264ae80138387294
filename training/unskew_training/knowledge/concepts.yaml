# Concepts that an image of no class may show. Those near a task's own classes are left out when it is fitted.
people: [person, man, woman, child, baby, human face, crowd, family, hand, foot, eye, athlete, musician, soldier,
  doctor, cook, dancer, builder, bride, police officer, teacher, cyclist, swimmer, skier, football match, concert,
  parade, meeting, selfie]
animals: [dog, cat, horse, cow, sheep, pig, goat, rabbit, mouse, squirrel, deer, fox, wolf, bear, lion, tiger,
  elephant, giraffe, zebra, monkey, camel, kangaroo, panda, bird, chicken, owl, parrot, eagle, penguin, fish, shark,
  whale, dolphin, octopus, crab, jellyfish, turtle, snake, lizard, crocodile, frog, butterfly, bee, beetle, ant,
  spider, snail, worm]
plants: [tree, flower, rose, sunflower, leaf, grass, cactus, fern, mushroom, moss, houseplant, palm tree, seed, wheat,
  log, piece of wood]
food: [fruit, apple, lemon, strawberry, grape, melon, pineapple, vegetable, tomato, potato, carrot, onion, cabbage,
  nut, egg, bread, cheese, cake, biscuit, chocolate, ice cream, pizza, sandwich, hamburger, salad, soup, pasta, rice,
  sushi, steak, sausage, coffee, tea, wine, beer, cocktail]
clothes: [dress, jacket, coat, trousers, skirt, suit, blouse, underwear, sock, shoe, boot, sandal, hat, helmet, scarf,
  glove, tie, belt, handbag, backpack, suitcase, wallet, umbrella, glasses, wristwatch, necklace, ring, fabric]
home: [chair, table, sofa, bed, wardrobe, bookshelf, desk, lamp, mirror, carpet, curtain, pillow, towel, clock, vase,
  candle, door, window, staircase, fireplace, toilet, bathtub, sink, refrigerator, oven, washing machine, kettle,
  toaster, frying pan, plate, bowl, cup, bottle, jar, tin can, fork, knife, broom, bucket, basket, box, plastic bag,
  rubbish bin, toothbrush, soap, lipstick, pill, syringe]
devices and tools: [computer, mobile phone, television, camera, printer, loudspeaker, headphones, remote control,
  game controller, circuit board, cable, battery, light bulb, electric fan, robot, drone, telescope, microscope,
  hammer, screwdriver, saw, drill, wrench, scissors, screw, gear, pipe, valve, chain, rope, ladder, shovel, key,
  padlock, engine, machine, gun, sword, fire extinguisher, pen, book, envelope, coin, banknote]
play: [toy, doll, teddy bear, ball, balloon, kite, chessboard, playing card, dice, jigsaw puzzle, skateboard,
  surfboard, racket, dumbbell, tent, trophy, guitar, piano, violin, drum, trumpet, microphone, gift, flag, statue]
vehicles: [car, truck, bus, van, motorcycle, bicycle, tractor, excavator, train, tram, aeroplane, helicopter, rocket,
  ship, boat, tank, ambulance, wheelchair, wheel, traffic light, road sign, number plate]
built places: [house, skyscraper, church, temple, castle, ruin, tower, lighthouse, bridge, tunnel, dam, windmill,
  factory, power line, building site, farm, village, city, road, motorway, railway, airport, harbour, petrol station,
  stadium, playground, swimming pool, fountain, garden, park, cemetery, market, shop, restaurant, kitchen, bedroom,
  bathroom, living room, office, classroom, library, hospital, laboratory, gym, theatre, museum, warehouse, corridor,
  fence, brick wall, roof, pavement]
nature: [landscape, mountain, hill, valley, cliff, cave, canyon, desert, volcano, jungle, woodland, meadow, field,
  swamp, river, lake, waterfall, ocean, beach, island, coral reef, iceberg, snow, rain, fog, cloud, sky, sunset,
  rainbow, lightning, moon, galaxy, planet, fire, smoke, fireworks, rock, crystal, sand, mud, shell, bone, feather]
pictures of other kinds: [screenshot, web page, document, handwritten note, receipt, newspaper, poster, logo, icon,
  barcode, map, chart, diagram, spreadsheet, equation, musical score, cartoon, comic, painting, pencil sketch,
  graffiti, tattoo, video game, satellite view, aerial view, X-ray, brain scan, ultrasound scan, microscope slide,
  skin, tooth, fingerprint, texture, pattern, grid, metal surface, concrete surface, blank page, black screen, blur,
  random noise]
