"""The tables, as numbered steps. A released step never changes: a later release appends one."""

APPLICATION_ID = int.from_bytes(b"GAIT", "big")

_STEP_1 = (
    # `revision` counts changes to who is enrolled. `scrubbed` trails `erasures` until the file is rewritten.
    "CREATE TABLE counters (revision INTEGER NOT NULL, erasures INTEGER NOT NULL, scrubbed INTEGER NOT NULL)",
    "INSERT INTO counters VALUES (0, 0, 0)",
    # A name may have several ids. `lapsed` says that a clock that was set has seen the expiry pass.
    """CREATE TABLE people (
        id TEXT PRIMARY KEY,
        counter INTEGER NOT NULL,
        name TEXT NOT NULL,
        tags TEXT NOT NULL,
        expires_s INTEGER,
        lapsed INTEGER NOT NULL
    )""",
    "CREATE TABLE erasures (id TEXT PRIMARY KEY, person TEXT NOT NULL)",
    """CREATE TABLE history (
        seq INTEGER PRIMARY KEY,
        time TEXT NOT NULL,
        action TEXT NOT NULL,
        person TEXT NOT NULL,
        enrolment TEXT NOT NULL,
        origin TEXT NOT NULL
    )""",
    "CREATE TABLE notes (name TEXT PRIMARY KEY, note BLOB NOT NULL)",
    # `seq` is the order of arrival, and `id` sorts in the order of making. `time` is only shown.
    """CREATE TABLE enrolments (
        seq INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        person TEXT NOT NULL REFERENCES people (id) ON DELETE CASCADE,
        time TEXT NOT NULL
    )""",
    "CREATE INDEX enrolments_person ON enrolments (person)",
    """CREATE TABLE walks (
        seq INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        enrolment TEXT NOT NULL REFERENCES enrolments (id) ON DELETE CASCADE,
        camera TEXT NOT NULL,
        recording BLOB NOT NULL
    )""",
    "CREATE INDEX walks_enrolment ON walks (enrolment)",
    # Apart from `walks`, so that a start reads no recording and a new recogniser rewrites none.
    """CREATE TABLE templates (
        walk TEXT PRIMARY KEY REFERENCES walks (id) ON DELETE CASCADE,
        key TEXT NOT NULL,
        template BLOB NOT NULL
    )""",
    """CREATE TABLE outbox (
        lane TEXT NOT NULL,
        seq INTEGER NOT NULL,
        report TEXT NOT NULL,
        UNIQUE (lane, seq)
    )""",
    # `succeeded` is null until the command ends.
    """CREATE TABLE transactions (
        seq INTEGER PRIMARY KEY,
        digest BLOB NOT NULL UNIQUE,
        succeeded INTEGER,
        data BLOB,
        fields BLOB
    )""",
)

STEPS = (_STEP_1,)
VERSION = len(STEPS)
