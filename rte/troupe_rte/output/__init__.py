"""Turns what a run of Ansible produces into records, and delivers them to the database.

`events` masks the printed output. `results`, `facts` and `outputs` collect per-host results, cached facts and
`set_stats` data. `outcome` decides the final phase. `spool` keeps all of it on disk until the database has it.
"""
