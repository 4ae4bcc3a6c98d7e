-- One row for each log. A kernel locks it for its turn.
CREATE TABLE IF NOT EXISTS paraph_logs (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    origin text NOT NULL UNIQUE,
    version integer NOT NULL,
    successor text, -- empty while a recovery is under way
    disputed text
);

-- The last entry of each commit carries its checkpoint, so a commit updates no row.
CREATE TABLE IF NOT EXISTS paraph_entries (
    entry bigint NOT NULL,
    log integer NOT NULL,
    leaf bytea NOT NULL,
    body bytea,
    checkpoint text,
    PRIMARY KEY (log, entry)
);

-- The nonces of requests that got no entry. They matter for two minutes, so they are not synced.
CREATE UNLOGGED TABLE IF NOT EXISTS paraph_nonces (
    nonce bytea NOT NULL,
    log integer NOT NULL,
    entry bigint,
    at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (log, nonce)
);
