"""What the symmetric families with a location and a scale share."""

from abc import abstractmethod

from likelier.families.base import Anchor, Family, Limit, positive
from likelier.graph.elementary import magnitude
from likelier.graph.expr import Expr
from likelier.special.logarithmic import Tails


class LocationScale(Family):
    loc: Expr
    scale: Expr

    def standard(self, y: Expr) -> Expr:
        return (y - self.loc) * (1 / self.scale)

    @abstractmethod
    def log_beyond(self, distance: Expr) -> Expr:
        """log P(Z > distance) for the standard variable, at a distance of 0 or more."""

    def inner_tails(self, y: Expr) -> Tails:
        z = self.standard(y)
        return Tails.from_one(z < 0, self.log_beyond(magnitude(z)))

    def limits(self, y: Expr) -> list[Limit]:
        return [positive(self.scale, f"{self.name}'s scale")]

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(self.loc, y, "location"), Anchor(self.scale, y, "spread")]
