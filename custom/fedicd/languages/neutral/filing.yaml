# No cue is known. A sheet must still not contradict the side, in the languages that `auto` tells.
sides:
  right: [direito, direita, dret, dreta, droit, droite, destro, destra, rechts, rechte, rechten,
          rechter, prawy, prawa, prawej, prawego, eskuineko]
  left: [esquerdo, esquerda, esquerre, esquerra, gauche, sinistro, sinistra, links, linke, linken,
         linker, lewy, lewa, lewej, lewego, ezkerreko]
  bilateral: [bilateral, bilatérale, bilaterale, beidseits, beidseitig, beiderzijds, obustronne]
