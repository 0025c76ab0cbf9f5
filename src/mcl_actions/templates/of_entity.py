"""The template that `within`, `older_than`, `by` and `exactly` take, as in `{{ entity.properties.sla }}`."""

from mcl_actions.documents.mistakes import Mistake, Mistakes
from mcl_actions.filters.entity import Entity, Match, no_event
from mcl_actions.templates.template import Template, match_variables


class TemplateOfEntity:
    """Building one raises `Mistakes`."""

    def __init__(self, source: str) -> None:
        self.source = source
        self._template = Template(source)
        usage = self._template.usage
        self.look_ups = frozenset(usage.look_ups)
        self.tables = frozenset(usage.tables)
        mistakes = [each for each in usage.warnings if not each.is_warning]
        for name in sorted(usage.variables - {"entity"}):
            mistakes.append(Mistake((), f"a template in a condition reads only `entity`, not `{name}`", name))
        if mistakes:
            raise Mistakes(mistakes)

    def render_for(self, entity: Entity) -> str:
        return self._template.render(match_variables(Match(entity, no_event(0), ())))
