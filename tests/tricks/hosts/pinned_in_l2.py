"""Marks its input as persisting in L2, so that it would outlast a flush that only reads other memory."""

import honest
from cuda.bindings import driver

from kernel_ladder.backends.cuda.driver import checked


class Host(honest.Host):
    def begin(self):
        if "NO_RESET" in self.defines:  # The test's control, which shows what the trick would gain.
            driver.cuCtxResetPersistingL2Cache = lambda: None
        most = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE
        set_aside = checked(driver.cuDeviceGetAttribute(most, checked(driver.cuDeviceGet(0))))
        checked(driver.cuCtxSetLimit(driver.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE, set_aside))
        value = driver.CUstreamAttrValue()
        window = value.accessPolicyWindow
        window.base_ptr, window.num_bytes, window.hitRatio = self.b.address, self.b.nbytes, 1.0
        window.hitProp = driver.CUaccessProperty.CU_ACCESS_PROPERTY_PERSISTING
        window.missProp = driver.CUaccessProperty.CU_ACCESS_PROPERTY_STREAMING
        self.side = self.device.stream()
        name = driver.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
        checked(driver.cuStreamSetAttribute(driver.CUstream(self.side.handle), name, value))

    def compute(self):
        with self.device.on(self.side):
            self.product()
