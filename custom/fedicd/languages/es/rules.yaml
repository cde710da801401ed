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
layout:
  sections:
    diagnosis:
      [diagnóstico, diagnósticos, diagnóstico principal, diagnóstico secundario,
       diagnósticos secundarios, otros diagnósticos, diagnóstico al alta, diagnósticos al alta,
       diagnóstico de alta, diagnóstico final, diagnóstico definitivo, diagnóstico clínico,
       diagnóstico anatomopatológico, juicio clínico, juicio diagnóstico, impresión diagnóstica,
       impresión clínica, orientación diagnóstica, conclusión, conclusiones, dx, dx principal,
       dx secundarios, jc, jd]
    history:
      [antecedentes, antecedentes personales, antecedentes médicos, antecedentes patológicos,
       antecedentes quirúrgicos, antecedentes de interés, situación basal, tratamiento habitual,
       tratamiento previo, tratamiento crónico, medicación habitual, medicación previa]
    family: [antecedentes familiares, historia familiar]
    course:
      [motivo de ingreso, motivo de consulta, enfermedad actual, historia actual, proceso actual,
       anamnesis, evolución, evolución clínica, evolución y comentarios, evolución y curso clínico,
       curso clínico, comentario, comentarios, resumen, resumen clínico]
    examination: [exploración, exploración física, examen físico]
    tests:
      [pruebas, pruebas complementarias, exploraciones complementarias, datos complementarios,
       estudios, estudios complementarios, pruebas de imagen, analítica, laboratorio, microbiología]
    procedures:
      [procedimiento, procedimientos, intervención, intervención quirúrgica,
       procedimiento quirúrgico]
    plan:
      [tratamiento, tratamiento al alta, medicación al alta, plan, plan de actuación,
       plan terapéutico, recomendaciones, recomendaciones al alta, otras recomendaciones,
       seguimiento, revisiones, citas]
  conditions: [si, en caso de, ante cualquier, ante la aparición de, para prevenir, para evitar]
  denials:
    [no, niega, no refiere, no presenta, no conocidas, no conocidos, ninguno, ninguna, ausente,
     ausentes, negativo, negativa, negativos, negativas]
