"""What the two services agree on."""

from datetime import date
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field

Room = Literal["single", "double"]


class Stay(BaseModel):
    room: Room
    arrival: date
    nights: int = Field(gt=0, le=30)


class Quote(BaseModel):
    stay: Stay
    total: Decimal


class Booking(Quote):
    id: str
    state: Literal["reserved", "paid"] = "reserved"
