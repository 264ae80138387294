"""A data set's images as a torch network's input, where one that cannot be read fails alone."""

from collections.abc import Iterable, Sequence

from unskew.data.sources import ImageRef
from unskew.errors import ImageError
from unskew.runtime.preprocessing import Preprocessing
from unskew.support.arrays import Array
from unskew.support.notices import progress
from unskew.support.parallel import cpu_count, ordered_map


def load_each(preprocessing: Preprocessing, images: Sequence[ImageRef], what: str) -> Iterable[Array | ImageError]:
    """Each image's pixels, or the error that names it. Threads decode ahead, and progress is shown as `what`."""

    def load(image: ImageRef) -> Array | ImageError:
        try:
            return preprocessing.load(image)
        except ImageError as error:
            return type(error)(f"{image}: {error}")

    return progress(ordered_map(load, images, cpu_count()), what, len(images))
