name: tell-followers
description: Tell those who follow an asset in the console of breaking changes, deprecations and failed checks.
when:
  - {change: [column.removed, column.type_changed, column.nullability_changed, column.key_changed], breaking: true}
  - entity.deprecated
  - assertion.failed
do:
  - slack: {to: followers}

tests:
  - name: a follower hears of a dropped column
    given:
      before: {columns: [id, amount]}
      after: {columns: [id]}
      lookups: {followers: [ann]}
    expect:
      - slack: {to: ann}
  - name: a new column is no news
    given:
      before: {columns: [id]}
      after: {columns: [id, amount]}
      lookups: {followers: [ann]}
    expect: nothing
  - name: each follower hears of a failed check
    given:
      after: {assertion: failed}
      lookups: {followers: [ann, bo]}
    expect:
      - slack: {to: ann}
      - slack: {to: bo}
  - name: nobody follows it, so nobody is told
    given:
      after: {deprecated: true}
    expect:
      - slack: {to: nobody}
