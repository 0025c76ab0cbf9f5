name: tag-pii-columns
description: Tag new columns whose names suggest personal data, and the table that holds them.
mode: dry_run  # It writes to DataHub. Delete this line once its history looks right.
when:
  change: column.added
  column: {word: [email, phone, ssn, date of birth]}
unless: {column: {word: [count, verified]}}
limit: {entities: 200, per: 1h}
do:
  - add_tag: {tag: pii, target: column}
  - add_tag: contains-pii

tests:
  - name: only the address is tagged
    given:
      before: {columns: [id]}
      after: {columns: [id, workEmail, email_count]}
    expect:
      - add_tag: {tag: pii, column: workEmail}
      - add_tag: contains-pii
  - name: a word inside another word is not enough
    given:
      before: {columns: [id]}
      after: {columns: [id, microphone, email_verified]}
    expect: nothing
