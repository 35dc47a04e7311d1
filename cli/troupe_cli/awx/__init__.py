"""`troupe import awx`: converts AWX's objects into Troupe's manifests, and reports what became of each object.

The input is the output of `awx export` (an "export"), or the variable files of the infra.aap_configuration collection
("config as code"). An import has three stages:

- `catalog` reads the files into `AwxObject`s.
- `convert` runs a converter for each kind of object. The converters add manifests to an `ImportOutput`, and notes to
  the objects.
- `report` turns the notes into report.md, and `files` writes everything to disk.

Two rules hold throughout. No secret is copied: each is replaced by a placeholder for the user to fill in. And whatever
would run differently than in AWX is written only as a draft, which kubectl does not read.
"""
