"""Programs that take the place of the GPU tools inside the stand-in image. They import no nvcre."""
