# "no" and "sin" are not stop words, because they separate sibling codes.
stop_words: >-
  al ante como con cual cuando de del desde donde durante e el ella en entre era es esta estaba
  este esto fue fueron ha habia han hasta la las le les lo los mas mediante muy o para pero por
  que se segun ser sido siendo sobre son su sus tambien tras un una unas uno unos y ya
fillers:
  [no especificado, no especificada, no especificados, no especificadas, sin otra especificación,
   no clasificado en otra parte, no clasificada en otra parte, no clasificados en otra parte,
   no clasificadas en otra parte, neom, sai]
stem_endings: [es, as, os, a, o, e, s]
stem_length: 8
spellings:
  [ph f, th t, rh r, y i, ch c, qu c, k c, ae e, ^pn n, ^ps s, ^esc sc, ^esp sp, ^est st, mm nm,
   idades$ idad, osos$ os, osas$ os, oso$ os, osa$ os, ical$ ic]
endings: [ias, ies, ios, ia, ie, io, as, es, os, um, us, a, e, o, i]
cues:
  negation:
    before: [no, sin, ni, niega, negaba, negó, nunca, ausencia, descarta, descartó, descartaron,
             descartando, descartándose, negativo para, negativa para, negativos para,
             negativas para]
    after: [negativo, negativa, negativos, negativas, ausente, ausentes, descartado, descartada,
            descartados, descartadas]
  uncertainty:
    before: [posible, posibles, probable, probables, sospecha, sospechó, sospechoso, sospechosa,
             dudoso, dudosa, descartar, sugestivo, sugestiva, sugiere, sugería, presunto, presunta,
             diagnóstico diferencial, podría, no se descarta]
    after: [a descartar, por confirmar, no confirmado, no confirmada]
  family:
    before: [madre, padre, padres, hermano, hermana, hermanos, hermanas, hijo, hija, hijos, abuelo,
             abuela, tío, tía, primo, prima, antecedentes familiares, antecedente familiar,
             historia familiar]
    after: [en su madre, en su padre, en la madre, en el padre, en la familia]
  history:
    before: [antecedente, antecedentes, historia de, intervenido, intervenida, operado, operada]
    after: [previo, previa, antiguo, antigua, resuelto, resuelta, en la infancia]
turns: [pero, aunque, salvo, excepto, sino, sin embargo, no obstante, acude, ingresa, consulta por]
