{namespace: team, name: xml, version: 1.0.0, readme: galaxy.yml, authors: [Troupe]}
