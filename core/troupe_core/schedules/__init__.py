"""Works out the times that a cron expression or a recurrence rule (RFC 5545) names in a time zone.

`parsing.parse_schedule` returns a `schedule.Schedule`. `cron` evaluates cron expressions. For recurrence rules,
`rrule_text` reads the text, `rrule` evaluates one RRULE or EXRULE, and `recurrence` combines them.
"""
