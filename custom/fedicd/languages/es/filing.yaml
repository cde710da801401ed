# What drafting a sheet needs, beyond rules.yaml. Written by a language model, and not reviewed by a
# clinical coder.
sections:
  principal:
    [diagnóstico principal, diagnósticos principales, dx principal, dco principal, dp,
     diagnóstico principal al alta, juicio clínico principal, juicio diagnóstico principal,
     diagnóstico primario]
  diagnosis:
    [diagnóstico, diagnósticos, otros dx, dx, dco, dcos, ds, juicio, juicios, impresión, id, idx,
     secundarios, otros diagnósticos, comorbilidades, complicaciones durante el ingreso, jc, jd, jdx]
  history:
    [antecedente, antecedentes, personales, a personales, ap,
     aapp, app, historia oncológica, historia cardiológica,
     historia psiquiátrica, historia médica, historia obstétrica, historia digestiva,
     historia neurológica, historia hematológica, enfermedad oncológica, enfermedades previas,
     alergias, hábitos, hábitos tóxicos, frcv, factores de riesgo, intervenciones previas,
     intervenciones quirúrgicas, cirugías previas, iq, iqx, situación basal, situación funcional]
  medication:
    [tratamiento habitual, tratamiento previo, tratamiento crónico, tratamiento domiciliario,
     tratamiento actual, tratamiento de base, tratamiento en domicilio, medicación, tto habitual,
     tto previo, tto crónico, tto domiciliario, th]
  family: [af, aaff, familiares, a familiares, antecedentes familiares]
  course:
    [mc, mi, ea, ha, motivo, episodio actual, evolución, evol, curso, situación al ingreso,
     situación al alta, resumen, historia clínica, enfermedad actual, historia actual, ingreso]
  examination: [ef, exploración, expl, examen, constantes]
  tests:
    [pc, ppcc, pp cc, eecc, pruebas, exploraciones, analítica, anatomía patológica, resultados,
     imagen, radiología]
  procedures: [procedimiento, procedimientos, intervención, cirugía, técnica, protocolo quirúrgico]
  plan:
    [tto, tratamiento, plan, recomendaciones, medicación al alta, al alta, indicaciones, control,
     cuidados, instrucciones]
cues:
  denied:
    before: [se descarta, se descartó, se descartan,
             descartan, descartamos, descartar finalmente, descartado, descartada, excluye,
             excluyen, libre de, tampoco, negatividad, no hay, no se, no presenta, no presentó,
             no ha, no refiere, no tiene, no consta, no constan, no mostró, no muestra, no toma,
             no precisa, no precisó, no evidencia, no evidenció, no existe, no existen,
             excluir, ningún, ninguna]
    after: [no confirmado, no confirmada, se descarta, se descartó, se descartan, estéril,
            estériles, no, neg, indetectable, no reactivo, no reactiva]
  uncertain:
    before: [compatible con, compatibles con, impresiona de, no descartable, no se puede descartar,
             sin poder descartar, no puede descartarse, no se descartan, no se excluye]
    after: [probable, posible, no descartado, no descartada, no descartable, en estudio]
  hypothetical:
    before: [riesgo de, profilaxis de, profilaxis para, prevención de, prevenir, evitar, vigilar,
             cribado de, despistaje de, vacuna, vacunado, vacunada, vacunación, de aparecer,
             ante signos de, ante, posibilidad de, para descartar, se valorará, valorar,
             riesgos de, pendiente de, candidato a, candidata a, en espera de, lista de espera, rechaza]
  family:
    before: [abuelos, abuelas, tíos, tías, hijas, sobrino, sobrina, familiares con, esposa, esposo,
             marido]
    after: [materno, materna, paterno, paterna, en familiares, en un hermano, en una hermana]
  past:
    before: [ex, antiguo, antigua, antiguos, previo, previa, historia previa de]
    after: [previos, previas, antiguos, antiguas, en la juventud, pasado, pasada]
  ended:
    before: [intervenido, intervenida, operado, operada, iq]
    after: [intervenido, intervenida, intervenidos, intervenidas, operado, operada, operadas,
            curado, curada, erradicado, erradicada, en la infancia, resecado, resecada, extirpado,
            extirpada, en remisión, resuelto, resuelta]
not_cues:
  [no se descarta que, no obstante, sin embargo, no solo, gram negativo, gram negativos,
   gram negativa, coagulasa negativo, coagulasa negativos, triple negativo, rh negativo,
   her2 negativo, balance negativo, presión negativa, t negativa, t negativas, factores de riesgo de,
   placenta previa, vasa previa, lactancia materna, leche materna, sin cambios, no controlada,
   no controlado, arteria madre, células madre, ante la, relación con,
   madre de, padre de, no mejora, no mejoría, sin mejoría, no responde, sin respuesta, no cede,
   no remite]
results: [negativo, negativa, negativos, negativas, neg, estéril, estériles, indetectable]
causes: [por, secundario, secundaria, debido, debida, inducido, inducida, asociado, asociada, tras]
turns: [con, por, debido a, secundario a, secundaria a, tras, que, presentando, sí, positivo,
        positiva, positivos, positivas]
simple_denials: [no, sin]
conjunctions: [y, e]
disjunctions: [ni, o, u]
companions: [con, por, a, al, de, del]
partners: [esposa, esposo, marido]
years_ago: [años, año]
ago: [hace, a los]
since: [desde]
ongoing: [en tratamiento, en quimioterapia, en progresión, activo, actualmente, metástasis,
          metastásico, metastásica, estadio iv, en curso, pendiente de]
not_taken: [alergia, alergias, alérgico, alérgica, intolerancia, ram, suspender, suspende,
            suspendido, suspendida, suspenderá, retira, retirar, retirado, retirada, abandono,
            abandonó, colirio, crema, pomada]
taken: [en tratamiento con, en tto con, toma, tomaba, tratamiento habitual, anticoagulado,
        anticoagulada, habitualmente]
brief: [días, semana, semanas, hasta, descendente, suspender, si, a demanda, durante, un mes]
never_alone: [tenía, infección, enfermedad, tumor, embarazo, embolia, lesión, hipoxémica, vacunas,
              nicotina, tabaco, sgb, pneumoniae]
principal_marks: [principal]
admission: [ingresa por, ingresa con, ingresado por, ingresada por, ingreso por, ingresa para,
            diagnóstico de, diagnostica de, diagnosticado de, diagnosticada de, se diagnostica,
            motivo de ingreso]
sides:
  right: [derecho, derecha, derechos, derechas, dcho, dcha, dchos, dchas, drcho, drcha, der]
  left: [izquierdo, izquierda, izquierdos, izquierdas, izdo, izda, izdos, izdas, izq, izqdo, izqda]
  bilateral: [bilateral, bilaterales, ambos, ambas, bilat]
sexes:
  male: [varón, hombre, niño, masculino]
  female: [mujer, niña, gestante, primigesta, secundigesta, puérpera, femenino]
patients: [paciente, lactante, edad, neonato, adolescente]
ages: {años: 1, año: 1, a: 1, meses: 0.083, mes: 0.083, días: 0.003}
titles:
  with: [con]
  without: [sin]
  or: [o]
  vague: [no especificado, no especificada, sin especificar]
  other: [otro, otra, otros, otras]
  empty: [parte, sitio, tipo, enfermedad, trastorno]
qualifiers:
  sequela: [secuela]
  subsequent: [sucesivo, revisión, seguimiento]
  nonunion: [pseudoartrosis, seudoartrosis]
  malunion: [viciosa]
  delayed: [retardo, retraso]
  open: [abierta]
  iiia: [3a]
  iiib: [3b]
  iiic: [3c]
