"""Makes a run of only some of a Job's hosts give the result of a whole run, or refuses it where that is impossible.

Such a partial run is a slice (a Job's hosts divided over several runs), a retry, or a rerun of an earlier Job. The code
here replays the checkpoints that earlier runs saved. It extends the classes of `results` and `checkpoints`, and a whole
run executes none of it. Start reading at `hooks`.
"""
