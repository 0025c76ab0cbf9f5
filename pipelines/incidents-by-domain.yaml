name: incidents-by-domain
description: Tell each domain's channel of a new incident. To add a domain, add a row to tables/domains.csv.
when: incident.raised
do:
  - slack:
      to: "{{ lookup('domains', domain=entity.domain).channel or '#data-governance' }}"
      template: incident

tests:
  - name: a listed domain hears in its own channel, with its runbook
    given:
      after: {incident: raised}
      lookups: {domain: finance}
    expect:
      - slack: {to: "#finance-data", text: "*raised an incident on*What to do: *finance/incidents"}
  - name: any other goes to the stewards
    given:
      after: {incident: raised}
      lookups: {domain: legal}
    expect:
      - slack: {to: "#data-governance"}
