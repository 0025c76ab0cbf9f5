name: pii-tag-removed
description: Record and announce it when anyone but the privacy team takes the pii tag off.
when: {change: tag.removed, tag: pii}
unless: {actor_groups: privacy}
do:
  - audit_file: {path: .mcl-actions/pii-removals.jsonl}    # the drop-in in actions/audit_file.py
  - slack:
      to: "#privacy"
      text: >-
        {{ event.actor | name }} took the pii tag off
        {{ changes | map(attribute="column") | select | join(", ") or "the whole" }}
        of <{{ entity.url }}|{{ entity.name }}>.
    if: event.origin != "ingestion"

tests:
  - name: a person's removal is announced
    given:
      actor: ann
      before: {columns: [{name: email, tags: [pii]}]}
      after: {columns: [email]}
    expect:
      - audit_file
      - slack: {text: "ann took the pii tag off email of *"}
  - name: ingestion's is only recorded
    given:
      origin: ingestion
      before: {tags: [pii]}
      after: {tags: []}
    expect: [audit_file]
  - name: the privacy team may
    given:
      before: {tags: [pii]}
      after: {tags: []}
      lookups: {actor_groups: [privacy]}
    expect: nothing
