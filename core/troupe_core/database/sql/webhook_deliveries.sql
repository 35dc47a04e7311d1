-- Remembers what each webhook has received, so that a sender's repeated delivery creates no second Launch.
-- A key identifies one thing to launch for: a signed body, one firing of an alert, or the sender's Idempotency-Key.

-- Assigns the Launch name p_launch to those of p_keys that are new to this webhook. Returns each key's Launch name under `keys`.
-- If the webhook is over its rate limit, it stores nothing and returns the seconds to `wait`.
CREATE OR REPLACE FUNCTION troupe_reserve_delivery(p_hook text, p_keys text[], p_launch text, p_per_minute integer)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    oldest_in_window timestamptz;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('troupe.hook'), hashtext(p_hook));
    IF EXISTS (SELECT unnest(p_keys) EXCEPT SELECT key FROM delivery WHERE hook = p_hook AND key = ANY (p_keys)) THEN
        -- One Launch may serve many alerts, so the keys have a limit of their own.
        SELECT min(at) INTO oldest_in_window FROM delivery WHERE hook = p_hook AND at > now() - interval '1 minute'
        HAVING count(DISTINCT launch) >= p_per_minute OR count(*) >= 20 * p_per_minute;
        IF FOUND THEN
            RETURN jsonb_build_object('wait', ceil(extract(epoch FROM oldest_in_window + '1 minute' - now())));
        END IF;
        INSERT INTO delivery (hook, key, launch) SELECT p_hook, unnest(p_keys), p_launch ON CONFLICT DO NOTHING;
    END IF;
    RETURN jsonb_build_object('keys', jsonb_object_agg(key, launch)) FROM delivery WHERE hook = p_hook AND key = ANY (p_keys);
END $$;
