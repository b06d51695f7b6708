"""The AP242 PMI reader: datums, tolerances and dimensions, tied to the faces of the mesh."""
