"""A pygame window that displays an environment's frames."""

import numpy as np
import pygame

MIN_WINDOW_SIZE = 480


class Window:
    """
    Opens at the first frame, and scales up small frames.

    :param title: Window title
    :param hint: Alternative that the error message suggests if there is no display
    """

    def __init__(self, title: str, hint: str) -> None:
        pygame.display.init()
        if pygame.display.get_driver() in ("dummy", "offscreen"):
            self.close()
            raise ValueError(f"There is no display for the window. Use a desktop session, or {hint}.")
        pygame.display.set_caption(title)

    def show_frame(self, frame: np.ndarray) -> None:
        """
        Display one frame.

        :param frame: RGB array of shape ``(height, width, 3)``
        """
        surface = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        surface = pygame.transform.scale_by(surface, max(1, MIN_WINDOW_SIZE // max(surface.get_size())))
        (pygame.display.get_surface() or pygame.display.set_mode(surface.get_size())).blit(surface, (0, 0))
        pygame.display.flip()

    def close(self) -> None:
        """Close the window."""
        pygame.display.quit()


def is_quit_event(event: pygame.event.Event) -> bool:
    """
    Check whether the user closed the window or pressed escape.

    :param event: Event from pygame's queue
    """
    return event.type == pygame.QUIT or (event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE)
