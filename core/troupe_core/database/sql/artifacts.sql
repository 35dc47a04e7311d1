-- Stores and deletes artifacts, the files that a playbook leaves in the folder `troupe_artifacts`.
-- A run sends each file in parts among its events, so troupe_append calls these functions with the job's `feed` row locked.

-- Returns whether the job already has the file that run r begins to send in p_part. A slice or a retry starts with copies of
-- the small files of the runs before it, and a copy that it has not changed is not stored again.
CREATE OR REPLACE FUNCTION troupe_has_artifact(r anyelement, p_part jsonb) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT sha256 = p_part ->> 'sha256' AND received = size FROM artifact
        WHERE job_id = r.job_id AND name = p_part ->> 'name' AND slice IN (0, r.slice) AND (slice, attempt) < (r.slice, r.attempt)
        ORDER BY slice DESC, attempt DESC LIMIT 1
    ) IS TRUE;
END $$;

-- Adds the row for the file that run r begins to send in p_part, or else a line to the output that says which limit the file passes.
-- For a socket, p_most_bytes limits the job's output and artifacts together, and each row or line counts as 1000 bytes of that.
CREATE OR REPLACE FUNCTION troupe_begin_artifact(r anyelement, p_part jsonb, p_most_bytes bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    f feed;
    file_size bigint := p_part -> 'size';
    refusal text;
BEGIN
    SELECT * INTO f FROM feed WHERE job_id = r.job_id;
    -- The output of a socket that is past its limit has been cut. A preview's files could show what is on the hosts.
    IF f.socket_bytes > p_most_bytes OR troupe_has_artifact(r, p_part)
        OR EXISTS (SELECT FROM job WHERE id = r.job_id AND (mode IN ('preview', 'listing') OR output_dropped))
    THEN
        RETURN;
    END IF;
    refusal := CASE
        WHEN f.artifact_count >= troupe_max_artifacts() THEN format('a Job may have %s artifacts', troupe_max_artifacts())
        WHEN f.artifact_bytes + file_size > troupe_max_artifacts_bytes()
            THEN format('the artifacts of a Job may total %sMi', troupe_max_artifacts_bytes() / 1048576)
        WHEN f.socket_bytes + file_size + 1000 > p_most_bytes
            THEN format('the output and artifacts of a Job may total %sMi (SOCKET_OUTPUT_SIZE)', p_most_bytes / 1048576)
    END;
    IF refusal IS NULL THEN
        INSERT INTO artifact (job_id, number, slice, attempt, name, size, sha256)
        VALUES (r.job_id, f.artifact_count + 1, r.slice, r.attempt, p_part ->> 'name', file_size, p_part ->> 'sha256');
        UPDATE feed SET artifact_count = artifact_count + 1, artifact_bytes = artifact_bytes + file_size WHERE job_id = r.job_id;
    ELSE
        PERFORM troupe_add_output_line(r.job_id, format('[artifact ''%s'' refused: %s]', p_part ->> 'name', refusal), r.slice, r.attempt);
    END IF;
    UPDATE feed SET socket_bytes = socket_bytes + 1000 + CASE WHEN refusal IS NULL THEN file_size ELSE 0 END
    WHERE job_id = r.job_id AND p_most_bytes IS NOT NULL;
END $$;

-- Stores one ArtifactPart (protocol/link/artifacts.py) of run r. A part that does not continue its file is dropped. That is so if the
-- file was refused, or if the database has lost an earlier part, and such a file is never listed.
CREATE OR REPLACE FUNCTION troupe_store_artifact_part(r anyelement, p_part jsonb, p_most_bytes bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    content bytea := decode(p_part ->> 'content', 'base64');
    part_start integer := p_part -> 'start';
    file_number integer;
BEGIN
    PERFORM troupe_begin_artifact(r, p_part, p_most_bytes) WHERE part_start = 0;
    UPDATE artifact SET received = received + length(content)
    WHERE job_id = r.job_id AND name = p_part ->> 'name' AND slice = r.slice AND attempt = r.attempt
        AND received = part_start AND size = (p_part -> 'size')::integer
    RETURNING number INTO file_number;
    INSERT INTO artifact_piece
    SELECT r.job_id, file_number, part_start + at, substring(content FROM at + 1 FOR 8000)
    FROM generate_series(0, length(content) - 1, 8000) AS at WHERE file_number IS NOT NULL;
END $$;

-- Deletes a job's artifacts. Their size is limited, so one transaction can delete them all.
CREATE OR REPLACE FUNCTION troupe_delete_artifacts(p_job bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE feed SET artifact_count = 0, artifact_bytes = 0 WHERE job_id = p_job AND artifact_count > 0;
    IF FOUND THEN
        DELETE FROM artifact WHERE job_id = p_job;
        DELETE FROM artifact_piece WHERE job_id = p_job;
    END IF;
END $$;
