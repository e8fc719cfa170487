"""The napari plugin. It calls only the public interface."""
