{namespace: team, name: baked, version: 1.0.0, readme: galaxy.yml, authors: [Troupe]}
