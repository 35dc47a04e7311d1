-- Remembers each webhook delivery, so that a repeated one launches nothing.

-- Gives p_launch the keys that are new to this hook. Returns each key's launch; or, past the hook's rate, the seconds to wait.
CREATE OR REPLACE FUNCTION troupe_take_delivery(p_hook text, p_keys text[], p_launch text, p_per_minute integer)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    full_since timestamptz;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('troupe.hook'), hashtext(p_hook));
    IF EXISTS (SELECT unnest(p_keys) EXCEPT SELECT key FROM delivery WHERE hook = p_hook AND key = ANY (p_keys)) THEN
        SELECT min(at) INTO full_since FROM delivery WHERE hook = p_hook AND at > now() - interval '1 minute'
        HAVING count(DISTINCT launch) >= p_per_minute OR count(*) >= 20 * p_per_minute;  -- One Launch may serve many alerts.
        IF FOUND THEN
            RETURN jsonb_build_object('wait', ceil(extract(epoch FROM full_since + '1 minute' - now())));
        END IF;
        INSERT INTO delivery (hook, key, launch) SELECT p_hook, unnest(p_keys), p_launch ON CONFLICT DO NOTHING;
    END IF;
    RETURN jsonb_build_object('keys', jsonb_object_agg(key, launch)) FROM delivery WHERE hook = p_hook AND key = ANY (p_keys);
END $$;
