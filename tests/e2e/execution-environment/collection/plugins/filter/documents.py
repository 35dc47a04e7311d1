"""A filter that needs a compiled library, which only the execution environment has."""

from lxml import etree


class FilterModule:
    def filters(self):
        return {"root_tag": lambda text: etree.fromstring(text).tag}
