"""The operator's handling of Projects and Inventories, and of the lists of hosts that forms offer.

`controller` writes the status of both kinds. `refresher` runs the Jobs that check a source or list hosts, and stores
what they find. `host_offers` works out from the stored lists which hosts a Template's parameters offer.
"""
