"""A pipeline that asks before it tags columns: what people answered, and what must then hold."""

from collections import Counter

PIPELINE = """
name: suggest
when: column.added
where: {name: cols.*}
do:
  - {add_tag: {tag: "urn:li:tag:flagged", target: column}, approve: "#stewards"}
  - webhook: {path: /suggested}
"""
TABLE = "urn:li:dataset:(urn:li:dataPlatform:hive,cols.t0,PROD)"
COLUMNS = ("a", "b", "c")


class Suggestions:
    def __init__(self, require):
        self.require = require
        self.approved = set()
        """The columns that have ever had a yes."""
        self.bans = {}
        """By request, the columns that it rejected."""

    @property
    def banned(self):
        return {column for columns in self.bans.values() for column in columns}

    def answered(self, request, yes, no):
        self.approved.update(yes)
        if no:
            self.bans[request] = set(no)

    def see_waiting(self, requests):
        """Each is the columns of one request that people are shown."""
        asked = Counter(column for columns in requests for column in columns)
        self.require(max(asked.values(), default=0) <= 1, f"a column is asked for twice: {requests}")
        self.require(self.banned.isdisjoint(asked), f"a rejected column is asked for: {requests}")

    def hear_of(self, columns):
        """The step after the one that asks."""
        unapproved = set(columns) - self.approved
        self.require(not unapproved & self.banned, f"a later step got the rejected {unapproved}")

    def see_tagged(self, columns):
        self.require(set(columns) <= self.approved, f"{columns} are tagged, but not all had a yes")

    def judge_the_end(self, tagged):
        """Every rejection has been taken back, and every column added afresh and approved."""
        self.require(tuple(tagged) == COLUMNS, f"only {tagged} are tagged")
