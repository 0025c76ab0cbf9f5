# What docs/how-do-i.md says of each of its pipelines, as that pipeline's `tests`.
warn-downstream:
  - given:
      before: {columns: [id, discount]}
      after: {columns: [id]}
      lookups:
        downstream: [mart.revenue, "urn:li:dashboard:(looker,sales)"]
        urn:li:dataset:(urn:li:dataPlatform:hive,mart.revenue,PROD): {owners: [bo]}
        urn:li:dashboard:(looker,sales): {owners: [bo]}
    expect:
      - slack: {to: bo, text: "*discount*sales*mart.revenue*"}
  - given:
      before: {columns: [{name: id, type: int}]}
      after: {columns: [{name: id, type: bigint}]}
    expect: nothing

last-owner-left:
  - given: {actor: cy, before: {owners: [ann]}, after: {owners: []}}
    expect:
      - slack: {to: "#data-governance", text: "*db.orders*ann*removed*by cy*"}
  - given: {before: {owners: [ann, bo]}, after: {owners: [bo]}}
    expect: nothing

checks-by-domain:
  - given: {after: {assertion: failed}, lookups: {domain: finance}}
    expect: [slack: "#finance-data"]
  - given: {after: {assertion: failed}}
    expect: [slack: "#data-quality"]

check-warnings:
  - given: {after: {assertion: failed, severity: low}}
    expect:
      - slack: {to: "#data-quality", text: "*failed with low severity*"}
  - given: {after: {assertion: failed, severity: high}}
    expect: nothing

hard-failures:
  - given: {after: {assertion: failed, severity: high}}
    expect: [slack: "#on-call"]
  - given: {after: {assertion: failed}}
    expect: [slack: "#on-call"]
  - given: {after: {assertion: failed, severity: low}}
    expect: nothing

new-logic:
  - given:
      before: {sql: select id from t}
      after: {sql: select id from t where paid}
      lookups:
        downstream: [mart.revenue]
        urn:li:dataset:(urn:li:dataPlatform:hive,mart.revenue,PROD): {owners: [bo]}
    expect:
      - slack: {to: bo, text: "*SQL changed*where paid*mart.revenue*"}
  - given: {before: {sql: select id from t}, after: {sql: select id from t -- why}}
    expect: nothing

follow-renames:
  - given:
      before: {columns: [id, {name: mail, tags: [pii], terms: [contact], description: Where to write}]}
      after: {columns: [id, email]}
      lookups: {owners: [ann]}
    expect:
      - carry_over: {tag: pii, column: email}
      - carry_over: {term: contact, column: email}
      - carry_over: {description: Where to write, column: email}
  - given:
      before: {columns: [id, {name: mail, tags: [pii]}]}
      after: {columns: [id, {name: age, type: int}]}
    expect: nothing

owners-from-sheet:
  - given: {entity: finance.ledger, after: {description: Accounts}}
    finding: open
    expect:
      - set_owners: {owner: ann@example.com}
      - set_owners: {owner: bo}
    then:
      - after: {owners: [ann@example.com, bo]}
        finding: closed
  - given: {entity: web.clicks, after: {description: Clicks}}
    finding: none

monday-summary:
  - given:
      before: {columns: [id]}
      after: {columns: [id, region]}
      lookups:
        domain: payroll
        urn:li:domain:payroll: {parent: finance}
    expect:
      - slack: {to: "#finance-data", text: "*region*"}
  - given: {after: {columns: [id]}, lookups: {domain: finance}}
    expect: nothing
  - given: {before: {columns: [id]}, after: {columns: [id, region]}, lookups: {domain: sales}}
    expect: nothing

new-definition:
  - given:
      entity: {type: glossaryTerm, name: revenue}
      before: {description: Money in}
      after: {description: "Money in, less refunds"}
      lookups:
        urn:li:dataset:(urn:li:dataPlatform:hive,db.invoices,PROD): {terms: [revenue], owners: [ann]}
        urn:li:dataset:(urn:li:dataPlatform:hive,db.orders,PROD): {terms: [revenue], owners: [ann]}
    expect:
      - slack: {to: ann, text: "*less refunds*db.invoices*db.orders*"}

personal-data:
  - given: {before: {columns: [id]}, after: {columns: [id, workEmail, microphone]}}
    expect:
      - add_tag: {tag: pii, column: workEmail}

ask-before-tagging:
  - given: {before: {columns: [id], owners: [ann]}, after: {columns: [id, home_address]}}
    expect:
      - add_tag: {tag: pii, column: home_address, approve: ann}

carry-pii:
  - given: {after: {tags: [pii, gold]}, lookups: {downstream: [mart.revenue]}}
    expect:
      - propagate: {tag: pii, entity: mart.revenue}

inherit-owners:
  - given:
      before: {exists: false}
      lookups:
        container: sales
        urn:li:container:sales: {owners: [ann, bo]}
    expect: [add_owner: ann, add_owner: bo]
  - given:
      before: {exists: false}
      lookups:
        container: sales
        owners: [cy]
        urn:li:container:sales: {owners: [ann]}
    expect: nothing

manager-takes-over:
  - given:
      entity: urn:li:corpuser:ann
      before: {active: true, manager: meg}
      after: {active: false, manager: meg}
      lookups:
        urn:li:dataset:(urn:li:dataPlatform:hive,db.orders,PROD): {owners: [ann]}
    expect:
      - replace_owner: {owner: ann, with: meg, entity: db.orders}

needs-an-owner:
  - given:
      before: {owners: [ann]}
      after: {owners: []}
      lookups:
        domain: finance
        urn:li:domain:finance: {owners: [fay]}
    expect: [slack: fay]
    then:
      - {wait: 7d, expect: [slack: fay]}
      - {after: {owners: [bo]}, finding: closed}
      - {wait: 7d, expect: nothing}
  - given: {before: {owners: [ann]}, after: {owners: []}}
    expect: [slack: "#data-governance"]
  - given:
      after: {owners: [ann, bo]}
      lookups:
        urn:li:corpuser:ann: {active: false}
        urn:li:corpuser:bo: {exists: false}
    expect:
      - slack: {text: "*2 of 2 owners are not active: ann, bo.*"}

gold-is-documented:
  - given:
      after:
        tags: [gold]
        owners: [ann]
        columns: [{name: id, description: The key}, {name: workEmail, description: Theirs}, fee]
    expect:
      - slack: {text: "*1 of 3 columns has no description: fee. At least 80% must pass, and 66% do.*lacks the term PII: workEmail*"}
    then:
      - after:
          columns: [{name: workEmail, description: Theirs, terms: [PII]}]
        finding: closed

sound-inputs:
  - given: {after: {owners: [ann], upstreams: [db.raw]}}
    finding: none
    then:
      - others: {db.raw: {deprecated: true}}
        expect:
          - slack: {to: ann, text: "*1 of 1 upstream asset is deprecated: db.raw (hive).*"}
      - after: {upstreams: ["urn:li:dataset:(urn:li:dataPlatform:hive,db.new,DEV)"]}
        finding: open
      - after: {upstreams: [db.new]}
        finding: closed

pii-on-dashboards:
  - given:
      entity: {type: dashboard, platform: looker}
      after: {upstreams: ["urn:li:chart:(looker,1)"]}
      lookups:
        urn:li:chart:(looker,1): {upstreams: [db.people]}
    expect: nothing
    then:
      - others: {db.people: {columns: [{name: email, terms: [PII]}]}}
        expect: [add_tag: contains-pii]

retire-unused:
  - given:
      entity: {platform: snowflake}
      after: {last_queried: 2026-02-28}
      lookups:
        downstream: [mart.revenue]
        urn:li:dataset:(urn:li:dataPlatform:hive,mart.revenue,PROD): {owners: [bo]}
    then:
      - {wait: 88d, expect: nothing}
      - {wait: 1d, expect: [deprecate]}
      - {wait: 23d, expect: [slack: {to: bo, text: "*goes away in a week*"}]}
      - {wait: 8d, expect: [soft_delete]}
  - given: {entity: {platform: snowflake}, after: {last_queried: null}}
    expect: [deprecate]
    then:
      - {after: {last_queried: 2026-03-01}, expect: [undeprecate]}
      - {wait: 40d, expect: nothing}
  - given: {entity: {platform: snowflake}, after: {description: Its platform reports no usage}}
    finding: none

rows-dropped:
  - given: {before: {rows: 1000}, after: {rows: 650}, lookups: {owners: [ann]}}
    expect:
      - slack: {to: ann, text: "*Row count changed from 1,000 to 650 (-35%)*"}
  - given: {before: {rows: 1000}, after: {rows: 700}, lookups: {owners: [ann]}}
    expect: nothing
  - given: {after: {rows: 0}, lookups: {owners: [ann]}}
    expect: nothing

loaded-by-seven:
  - name: Berlin's clocks go forward on Sunday 29 March, so Monday's deadline is at 05:00 UTC
    given:
      now: 2026-03-27T05:59:00Z
      after: {tags: [gold], last_updated: 2026-03-27T05:30:00Z}
    then:
      - {wait: 2d23h, finding: none}
      - {wait: 1m, finding: open}
      - {after: {last_updated: 2026-03-30T05:00:00Z}, finding: closed}

within-its-sla:
  - given: {after: {properties: {sla: 6h}, last_updated: 2026-03-01T09:30:00Z, owners: [ann]}}
    then:
      - {wait: 6h, finding: none}
      - wait: 1s
        expect:
          - slack: {text: "*should be within 6h*"}
      - {after: {properties: {sla: Weekly}}, finding: closed}

updated-daily:
  - given:
      now: 2026-03-01T06:00:00Z
      after: {tags: [gold], owners: [ann], last_updated: 2026-03-01T06:00:00Z}
    then:
      - {wait: 23h, expect: nothing}
      - {wait: 2h, expect: [slack: ann]}
      - after: {last_updated: 2026-03-02T07:00:00Z}
        expect:
          - slack: {to: ann, text: "*fixed*"}

one-ticket-a-check:
  - given: {after: {assertion: failed}}
    expect: [ticket: GOV]
    then:
      - {wait: 1h, after: {assertion: failed}, expect: nothing}
      - wait: 1h
        after: {assertion: passed}
        expect:
          - ticket: {stage: closed}

by-severity:
  - given: {after: {owners: [ann]}}
    expect:
      - slack: {to: ann, text: "*1 finding to attend to*db.orders (hive): It has no terms*minor, has-terms*"}
  - given: {after: {owners: [ann], terms: [revenue]}}
    expect: nothing

monday-score:  # With the starter rules.
  - given: {after: {domain: finance, owners: [ann]}}
    expect:
      - slack: {to: "#governance", text: "*finance: *%, * failing of *"}
