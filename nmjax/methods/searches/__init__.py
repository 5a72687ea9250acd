"""Line searches, which accept a step or say which one to try instead."""
