name: gpureg
display_name: gpureg
contributions:
  commands:
    - id: gpureg.register
      title: Register two layers
      python_name: gpureg.napari.register:RegisterWidget
    - id: gpureg.stitch
      title: Stitch a folder
      python_name: gpureg.napari.stitch:StitchWidget
  widgets:
    - command: gpureg.register
      display_name: Register two layers
    - command: gpureg.stitch
      display_name: Stitch a folder
