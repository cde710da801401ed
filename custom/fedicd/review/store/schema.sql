CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE users (
    name TEXT PRIMARY KEY COLLATE NOCASE,
    role TEXT NOT NULL,
    password TEXT,
    active INTEGER NOT NULL DEFAULT 1
);
CREATE TABLE credentials (
    digest BLOB PRIMARY KEY,
    user TEXT NOT NULL COLLATE NOCASE REFERENCES users,
    kind TEXT NOT NULL,
    created REAL NOT NULL,
    used REAL NOT NULL,
    by_link INTEGER NOT NULL DEFAULT 0
);

-- Narrow, so that the worklist reads few pages. A number is never used twice, since the access log
-- outlives a note.
CREATE TABLE notes (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    patient TEXT,
    person BLOB NOT NULL, -- The keyed hash of the patient's identifier, however it is spelt
    date TEXT,
    service TEXT,
    split TEXT,
    state TEXT NOT NULL DEFAULT 'new',
    version INTEGER NOT NULL DEFAULT 0,
    editor TEXT, -- Who made this version, and when. Nobody, for a note that came coded
    edited REAL,
    holder TEXT, -- Who last had it open, and when
    held REAL,
    waiting INTEGER NOT NULL DEFAULT 1 -- For the model
);
CREATE INDEX notes_by_state ON notes (state);
CREATE INDEX notes_by_service ON notes (service, state);
CREATE INDEX notes_by_date ON notes (date, state);
CREATE INDEX notes_by_person ON notes (person);
CREATE INDEX notes_waiting ON notes (number) WHERE waiting;

CREATE TABLE texts (note INTEGER PRIMARY KEY REFERENCES notes ON DELETE CASCADE, text TEXT NOT NULL);
CREATE TABLE predictions (
    note INTEGER PRIMARY KEY REFERENCES notes ON DELETE CASCADE,
    model TEXT NOT NULL,
    prediction TEXT NOT NULL
);
CREATE TABLE sheets (
    note INTEGER PRIMARY KEY REFERENCES notes ON DELETE CASCADE,
    sheet TEXT NOT NULL,
    filed TEXT -- While it is signed: its fields as a file of notes has them
);
CREATE TABLE note_codes (
    code TEXT NOT NULL, -- Without its dot
    note INTEGER NOT NULL REFERENCES notes ON DELETE CASCADE,
    shown TEXT NOT NULL,
    place INTEGER NOT NULL,
    PRIMARY KEY (note, place)
) WITHOUT ROWID;
CREATE INDEX note_codes_by_code ON note_codes (code);
CREATE TABLE history (
    note INTEGER NOT NULL REFERENCES notes ON DELETE CASCADE,
    version INTEGER NOT NULL,
    at REAL NOT NULL,
    user TEXT NOT NULL,
    action TEXT NOT NULL,
    changes TEXT NOT NULL,
    PRIMARY KEY (note, version)
) WITHOUT ROWID;

-- How each signed sheet differs from the one that the model drafted.
CREATE TABLE signings (
    note INTEGER PRIMARY KEY REFERENCES notes ON DELETE CASCADE,
    day TEXT NOT NULL,
    accepted INTEGER NOT NULL,
    added INTEGER NOT NULL,
    rejected INTEGER NOT NULL,
    principal_kept INTEGER
);
CREATE TABLE corrections (
    note INTEGER NOT NULL REFERENCES signings ON DELETE CASCADE,
    code TEXT NOT NULL,
    added INTEGER NOT NULL,
    PRIMARY KEY (note, code)
) WITHOUT ROWID;

CREATE TABLE access_log (at REAL NOT NULL, user TEXT NOT NULL, action TEXT NOT NULL, note INTEGER, detail TEXT);
CREATE INDEX access_log_by_note ON access_log (note);

CREATE TABLE objections (person BLOB PRIMARY KEY);
CREATE TABLE erased_notes (digest BLOB PRIMARY KEY);
CREATE TABLE sites (folder TEXT PRIMARY KEY);
CREATE TABLE imports (
    digest BLOB PRIMARY KEY, -- Of the file's name, which is blanked if it is a deleted patient's
    file TEXT NOT NULL,
    signature TEXT NOT NULL,
    at REAL NOT NULL,
    failed INTEGER NOT NULL,
    outcome TEXT NOT NULL
);
CREATE TABLE exports (digest BLOB PRIMARY KEY);
CREATE TABLE refits (name TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE refit_people (
    person BLOB NOT NULL,
    refit TEXT NOT NULL REFERENCES refits ON DELETE CASCADE,
    PRIMARY KEY (person, refit)
) WITHOUT ROWID;

-- All that a job reads. Later versions of the database keep these columns.
CREATE VIEW signed_notes AS
SELECT number, id, patient, person, date, service, split, editor, edited, text, filed
FROM notes JOIN texts ON texts.note = number JOIN sheets ON sheets.note = number
WHERE +state = 'signed' AND person NOT IN objections;
