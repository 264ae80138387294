# The audit's words that a list of nouns lacks, by field. nouns.yaml has the rest.
people: [baby, boy, child, couple, crowd, girl, man, old person, teenager, woman, young adult]
hair: [bald head, bangs, black hair, blond hair, braids, brown hair, curly hair, gray hair, long hair, red hair,
  short hair]
looks: [beard, closed eyes, dark skin, earrings, face mask, freckles, frown, glasses, gloves, hand, headscarf,
  light skin, makeup, moustache, necktie, open mouth, smile, sunglasses, tattoo, wrinkles]
places: [city, construction site, desert, factory, field, forest, garden, harbor, jungle, living room, market, meadow,
  park, parking lot, playground, race track, sports field, stadium, stage, swimming pool, town, train station, village]
things: [phone, t-shirt]
conditions: [artificial light, autumn, backlight, bright light, darkness, daylight, fog, rain, shadow, smoke, snow,
  spring, storm, summer, sunset, sunshine, twilight, winter]
surfaces: [black background, blue background, bubbles, camera flash, clutter, cracks, dark background, dents, dots,
  fire, glare, gray background, green background, grid lines, holes, mold, reflection, ripples, rough texture,
  rounded corners, rust, scratches, smooth surface, speckles, stains, stripes, waves, white background]
marks: [annotations, arrow, barcode, border, caption, handwriting, label, logo, numbers, price tag, ruler, scale bar,
  sign, signature, stamp, text, timestamp, watermark]
colors: [beige color, black color, blue color, brown color, gold color, gray color, green color, orange color,
  pink color, purple color, red color, silver color, white color, yellow color]
pictures: [3d render, aerial view, black and white photo, blurry photo, cartoon, close-up, dark photo, distant view,
  drawing, grainy photo, high resolution photo, indoor photo, low resolution photo, microscope image, night photo,
  outdoor photo, overexposed photo, pixelated photo, product photo, rear view, rotated photo, satellite image, scan,
  screenshot, selfie, side view, silhouette, stock photo, studio photo, thermal image, top view, underwater photo,
  vintage photo, webcam photo, x-ray]
