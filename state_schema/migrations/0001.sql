-- One row. Every writer locks it first, so writers take turns and revisions have no gaps.
CREATE TABLE mesh.head (
    format BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    -- The last revision that deleted a record. A reader from before it reads all records again.
    deleted_at BIGINT NOT NULL
);
INSERT INTO mesh.head VALUES (0, 0, 0);

-- The ledger, as JSON: tables, shapes, versions, progress and shelves (intervals and leases),
-- environments, jobs, coordinators and settings.
CREATE TABLE mesh.records (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    revision BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);
CREATE INDEX records_by_revision ON mesh.records (revision);

-- Model definitions and seeds, read only for tables that have work to do.
CREATE TABLE mesh.documents (
    name TEXT PRIMARY KEY,
    body TEXT NOT NULL
);

CREATE TABLE mesh.attempts (
    batch BIGINT NOT NULL,
    token TEXT NOT NULL,
    model TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    body TEXT NOT NULL,
    journal TEXT NOT NULL,
    PRIMARY KEY (batch, token)
);

CREATE TABLE mesh.events (
    revision BIGINT NOT NULL,
    position BIGINT NOT NULL,
    happened_at BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (revision, position)
);
