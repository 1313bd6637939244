"""The algorithms of Levy and Mansour, and the schedules that they prescribe. See docs/paper.md."""
