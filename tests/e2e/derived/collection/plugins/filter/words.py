import humanize


class FilterModule:
    def filters(self):
        return {"ordinal": humanize.ordinal}
