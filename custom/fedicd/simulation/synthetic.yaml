# Invented material for the demo's notes. No sentence comes from a real patient.
# code: [title, service, ways in which a note mentions it]
conditions:
  I10: [Hipertensión esencial, general, [HTA, hipertensión arterial, cifras tensionales elevadas]]
  E11.9: [Diabetes mellitus tipo 2 sin complicaciones, general, [diabetes mellitus tipo 2, DM2, diabetes del adulto]]
  E78.5: [Hiperlipidemia no especificada, general, [dislipemia, hiperlipidemia, DLP]]
  E66.9: [Obesidad no especificada, general, [obesidad, IMC de 34]]
  D64.9: [Anemia no especificada, general, [anemia, hemoglobina baja]]
  R50.9: [Fiebre no especificada, general, [fiebre, síndrome febril, picos febriles]]
  F17.200: [Dependencia de nicotina, general, [tabaquismo activo, hábito tabáquico]]
  E03.9: [Hipotiroidismo no especificado, general, [hipotiroidismo, tratamiento con levotiroxina]]
  I48.91: [Fibrilación auricular no especificada, tórax, [fibrilación auricular, ACxFA, FA anticoagulada]]
  I50.9: [Insuficiencia cardiaca no especificada, tórax, [insuficiencia cardiaca, ICC descompensada, fallo cardiaco]]
  I21.9: [Infarto agudo de miocardio, tórax, [infarto agudo de miocardio, IAM]]
  J18.9: [Neumonía no especificada, tórax, [neumonía, condensación en lóbulo inferior, NAC]]
  J44.9: [Enfermedad pulmonar obstructiva crónica, tórax, [EPOC, broncopatía obstructiva crónica]]
  J45.909: [Asma no especificada, tórax, [asma bronquial, crisis asmáticas]]
  R06.00: [Disnea no especificada, tórax, [disnea, sensación de falta de aire]]
  R07.9: [Dolor torácico no especificado, tórax, [dolor torácico, opresión precordial]]
  K35.80: [Apendicitis aguda no especificada, abdomen, [apendicitis aguda, apéndice inflamado]]
  K80.20: [Cálculo de vesícula biliar, abdomen, [colelitiasis, litiasis biliar]]
  K85.90: [Pancreatitis aguda no especificada, abdomen, [pancreatitis aguda, inflamación pancreática]]
  K74.60: [Cirrosis hepática no especificada, abdomen, [cirrosis hepática, hepatopatía cirrótica]]
  N39.0: [Infección de vías urinarias, abdomen, [infección urinaria, ITU, urocultivo positivo]]
  N18.9: [Enfermedad renal crónica, abdomen, [enfermedad renal crónica, ERC, insuficiencia renal crónica]]
  R10.9: [Dolor abdominal no especificado, abdomen, [dolor abdominal, abdominalgia]]
  R11.10: [Vómitos no especificados, abdomen, [vómitos, emesis repetida]]
  I63.9: [Infarto cerebral no especificado, neurología, [ictus isquémico, infarto cerebral, ACV isquémico]]
  G40.909: [Epilepsia no especificada, neurología, [epilepsia, crisis comiciales]]
  G43.909: [Migraña no especificada, neurología, [migraña, jaquecas]]
  G30.9: [Enfermedad de Alzheimer, neurología, [enfermedad de Alzheimer, demencia tipo Alzheimer]]
  F32.A: [Depresión no especificada, neurología, [depresión, síndrome depresivo]]
  F41.9: [Trastorno de ansiedad no especificado, neurología, [ansiedad, trastorno ansioso]]
  R42: [Mareo y vértigo, neurología, [mareo, vértigo]]
  R55: [Síncope, neurología, [síncope, pérdida de conocimiento]]
hospitals: {norte: tórax, centro: abdomen, sur: neurología}
present: ["Antecedentes de {}.", "Presenta {}.", "Se objetiva {}.", "En seguimiento por {}.", "Juicio clínico: {}."]
absent: ["Se descarta {}.", "Sin datos de {}."]
routine:
  - Sin alergias medicamentosas conocidas.
  - Consciente y con buen estado general.
  - Se solicita analítica completa.
  - Evolución favorable durante el ingreso.
  - Se ajusta el tratamiento habitual.
  - Control por su médico de cabecera.
  - Vive con su familia.
  - Revisión en consultas externas en un mes.
