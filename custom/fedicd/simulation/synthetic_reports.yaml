# Discharge reports for the demo's worklist, written by a language model. Nobody in them exists.
reports:
  - service: Traumatología
    text: |
      MOTIVO DE INGRESO: Dolor e impotencia funcional tras una caída en su domicilio.

      ANTECEDENTES: HTA. Diabetes mellitus tipo 2. Hipotiroidismo. Madre con cáncer de mama. Sin alergias medicamentosas conocidas.

      ENFERMEDAD ACTUAL: Mujer de 84 años que tropieza con una alfombra y no consigue levantarse. No refiere síncope ni dolor torácico.

      PRUEBAS: La radiografía muestra una fractura pertrocantérea de fémur derecho. Hemoglobina de 8,9 g/dl en el control posoperatorio.

      EVOLUCIÓN: Se interviene al día siguiente mediante reducción cerrada y enclavado intramedular. Presenta anemia, que se trata con hierro intravenoso. Al tercer día tiene fiebre, con urocultivo positivo. Se descarta neumonía. Camina con andador al alta.

      DIAGNÓSTICO PRINCIPAL: Fractura pertrocantérea de fémur derecho.
      OTROS DIAGNÓSTICOS: Anemia. Infección urinaria. HTA. Diabetes mellitus tipo 2. Hipotiroidismo. Gonartrosis.

      PLAN: Rehabilitación. Revisión en consultas externas en un mes.
  - service: Neumología
    text: |
      MOTIVO DE INGRESO: Disnea y fiebre.

      ANTECEDENTES: EPOC. Tabaquismo activo. Dislipemia. No HTA ni diabetes.

      ENFERMEDAD ACTUAL: Varón de 68 años con cuatro días de tos, expectoración y picos febriles.

      PRUEBAS: Condensación en lóbulo inferior izquierdo. Antígenos en orina negativos.

      EVOLUCIÓN: Mejora con ceftriaxona y broncodilatadores. Sin datos de insuficiencia cardiaca.

      JUICIO CLÍNICO: Neumonía. EPOC agudizada.

      PLAN: Radiografía de control en seis semanas. Si reaparece la fiebre, acudirá a Urgencias.
  - service: Cardiología
    text: |
      MOTIVO DE INGRESO: Sensación de falta de aire y edemas.

      ANTECEDENTES: Hipertensión arterial. Enfermedad renal crónica en estadio 4. Fibrilación auricular, anticoagulada con apixabán.

      ENFERMEDAD ACTUAL: Mujer de 79 años que desde hace una semana duerme con tres almohadas. Niega dolor torácico.

      PRUEBAS: Ecocardiograma transtorácico con fracción de eyección conservada. Troponinas normales.

      EVOLUCIÓN: Pierde cuatro kilos con furosemida intravenosa.

      JUICIO CLÍNICO: Insuficiencia cardiaca descompensada. Fibrilación auricular. Enfermedad renal crónica en estadio 4.
  - service: Cirugía General
    text: |
      MOTIVO DE INGRESO: Dolor abdominal.

      ANTECEDENTES: Asma bronquial. Obesidad.

      ENFERMEDAD ACTUAL: Varón de 31 años con doce horas de dolor en fosa ilíaca derecha y vómitos.

      PRUEBAS: La ecografía muestra un apéndice inflamado, sin colecciones.

      PROCEDIMIENTOS: Apendicectomía laparoscópica.

      EVOLUCIÓN: Tolera la dieta a las pocas horas, y no tiene fiebre.

      JUICIO CLÍNICO: Apendicitis aguda.
  - service: Neurología
    text: |
      MOTIVO DE INGRESO: Pérdida de fuerza y dificultad para hablar.

      ANTECEDENTES: HTA. Dislipemia. Depresión. Padre con enfermedad de Alzheimer.

      ENFERMEDAD ACTUAL: Varón de 73 años que se despierta con debilidad en el brazo derecho.

      PRUEBAS: La resonancia confirma un infarto cerebral reciente. El Holter detecta fibrilación auricular. Se descarta epilepsia.

      EVOLUCIÓN: Recupera casi toda la fuerza. Se inicia anticoagulación.

      JUICIO CLÍNICO: Ictus isquémico. Fibrilación auricular. HTA. Dislipemia.
  - service: Digestivo
    text: |
      MOTIVO DE INGRESO: Dolor abdominal y vómitos.

      ANTECEDENTES: Migraña. Ansiedad. No bebe alcohol.

      ENFERMEDAD ACTUAL: Mujer de 52 años con dolor en cinturón desde la cena.

      PRUEBAS: Lipasa de 2.400 U/l. La ecografía muestra colelitiasis, sin dilatación de la vía biliar.

      EVOLUCIÓN: Favorable con dieta absoluta y sueros.

      JUICIO CLÍNICO: Pancreatitis aguda biliar. Colelitiasis.

      PLAN: Colecistectomía programada.
  - service: Medicina Interna
    text: |
      MOTIVO DE INGRESO: Somnolencia.

      ANTECEDENTES: Demencia tipo Alzheimer. DM2. Ictus isquémico hace seis años, sin secuelas.

      ENFERMEDAD ACTUAL: Mujer de 88 años que lleva dos días comiendo menos y con orina maloliente.

      PRUEBAS: Urocultivo positivo para Escherichia coli. Sodio de 128 mEq/l.

      EVOLUCIÓN: Vuelve a su estado habitual con antibiótico y sueros.

      JUICIO CLÍNICO: Infección urinaria por Escherichia coli. Hiponatremia. Enfermedad de Alzheimer. DM2.
  - service: Cardiología
    text: |
      MOTIVO DE INGRESO: Opresión precordial.

      ANTECEDENTES: Tabaquismo activo. Hiperlipidemia. Hermano con infarto agudo de miocardio a los 50 años.

      ENFERMEDAD ACTUAL: Varón de 57 años con una hora de dolor torácico y sudoración.

      PROCEDIMIENTOS: Coronariografía, con implante de un stent en la coronaria derecha.

      EVOLUCIÓN: Sin nuevos episodios de dolor. Sin datos de insuficiencia cardiaca.

      JUICIO CLÍNICO: Infarto agudo de miocardio. Hiperlipidemia. Tabaquismo activo.
