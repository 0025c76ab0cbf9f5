name: suggest-sensitive-columns
description: Where a column's name only hints at something sensitive, ask the owners before tagging it.
mode: dry_run  # It writes to DataHub. Delete this line once its history looks right.
when:
  change: column.added
  column: {word: [salary, iban, passport, diagnosis]}
do:
  - add_tag: {tag: sensitive, target: column}
    approve: {by: owners, expires: 14d}

tests:
  - name: the owner is asked about each such column
    given:
      before: {columns: [id], owners: [ana]}
      after: {columns: [id, baseSalary, team]}
    expect:
      - add_tag: {tag: sensitive, column: baseSalary, approve: ana}
