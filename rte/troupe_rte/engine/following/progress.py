from troupe_rte.engine.results.hooks import PlaybookHooks as Progress

__all__ = ["Progress"]
