"""A model as an interatomic potential for ASE. This needs `pip install 'dy2stat[ase]'`."""

from dy2stat.ase._calculator import Calculator

__all__ = ["Calculator"]
