from troupe_rte.engine.checkpoints import state_changes

OF_HOST, OF_INVENTORY = state_changes.VARIABLE_METHODS, state_changes.INVENTORY_METHODS
OF_STATS, NOTIFICATION = state_changes.STATS_METHODS, state_changes.NOTIFY_METHOD
