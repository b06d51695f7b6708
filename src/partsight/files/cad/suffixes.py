"""The suffixes of CAD formats, apart from their readers, which are slow to import."""

STEP_SUFFIXES = frozenset({".step", ".stp"})
IGES_SUFFIXES = frozenset({".iges", ".igs"})
BREP_SUFFIXES = STEP_SUFFIXES | IGES_SUFFIXES
UNITLESS_SUFFIXES = frozenset({".stl", ".obj", ".ply"})
CAD_SUFFIXES = BREP_SUFFIXES | UNITLESS_SUFFIXES | {".3mf", ".glb", ".gltf"}
