-- A replica that starts after another was lost counts as its replacement.
ALTER TABLE replica ADD started_at timestamptz NOT NULL DEFAULT now();
